-- The fields whose suggested operation an operator has removed, which are not pre-filled again.

CREATE TABLE removed_fields (
    branch_id uuid PRIMARY KEY REFERENCES branches ON DELETE CASCADE,
    names text[] NOT NULL
);
