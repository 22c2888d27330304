-- Accounts, roles, sessions, and credentials that can be withdrawn
-- depends: 0001_rounds

-- migrate: apply

ALTER TABLE operators
    -- What sign-in compares: the name in one letter case and one Unicode spelling.
    ADD login text,
    ADD password_hash text,
    ADD is_admin boolean NOT NULL DEFAULT false;
UPDATE operators SET login = name, is_admin = true;
ALTER TABLE operators ALTER login SET NOT NULL, ADD UNIQUE (login);

-- A revoked key keeps its row, so that `migrate` never installs it again.
ALTER TABLE api_keys
    ADD name text NOT NULL DEFAULT 'installed',
    ADD is_installed boolean NOT NULL DEFAULT false,
    ADD last_used_at timestamptz,
    ALTER operator_id DROP NOT NULL,
    DROP CONSTRAINT api_keys_operator_id_fkey,
    ADD FOREIGN KEY (operator_id) REFERENCES operators ON DELETE SET NULL;
COMMENT ON COLUMN api_keys.operator_id IS 'Null once the key is revoked.';

-- A tree outlives the account that created it.
ALTER TABLE trees DROP CONSTRAINT trees_owner_id_fkey;

CREATE TABLE members (
    tree_id uuid NOT NULL REFERENCES trees ON DELETE CASCADE,
    operator_id uuid NOT NULL REFERENCES operators ON DELETE CASCADE,
    role text NOT NULL CHECK (role IN ('owner', 'operator', 'viewer')),
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (tree_id, operator_id)
);
CREATE INDEX ON members (operator_id);

-- Who may do what. An admin owns every tree.
CREATE VIEW roles AS
SELECT o.id AS operator_id, t.id AS tree_id, 'owner' AS role
FROM operators o, trees t WHERE is_admin
UNION ALL
SELECT operator_id, tree_id, role
FROM members JOIN operators o ON o.id = operator_id WHERE NOT is_admin;

CREATE TABLE sessions (
    token_hash bytea PRIMARY KEY,
    operator_id uuid NOT NULL REFERENCES operators ON DELETE CASCADE,
    by_link boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE sign_in_links (
    token_hash bytea PRIMARY KEY,
    operator_id uuid NOT NULL REFERENCES operators ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);

-- Wrong passwords, counted by the hash of a name or an address.
CREATE TABLE guesses (
    source bytea PRIMARY KEY,
    count integer NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON guesses (expires_at);

-- A token is good for whoever showed it when the branch's count was the leaf's or more.
ALTER TABLE branches ADD token_changes bigint NOT NULL DEFAULT 0;
ALTER TABLE tickets ADD token_changes bigint NOT NULL DEFAULT 0;
ALTER TABLE leaves
    ADD token_change bigint NOT NULL DEFAULT 0,
    ALTER token_hash DROP NOT NULL,
    -- A deleted leaf keeps its row, because past rounds name it.
    ADD deleted boolean NOT NULL DEFAULT false,
    ADD CONSTRAINT a_deleted_leaf_is_revoked CHECK (NOT deleted OR token_hash IS NULL);

-- Without these, deleting a branch would scan the tables once for each of its lanes and leaves.
CREATE INDEX ON uploads (lane_id);
CREATE INDEX ON metrics (lane_id);
CREATE INDEX ON metrics (leaf_id);

CREATE INDEX reports_outside_any_round ON metrics (branch_id, id) WHERE lane_id IS NULL;

-- An entry outlives its branch, its tree and its operator, so it keeps their names.
ALTER TABLE audit
    DROP CONSTRAINT audit_branch_id_fkey,
    ALTER branch_id DROP NOT NULL,
    ADD tree_id uuid,
    ADD branch_name text,
    ADD operator_name text;
CREATE INDEX ON audit (tree_id, id);

-- migrate: rollback
