-- Accounts, their roles and their ways in
-- depends: 0001_rounds

-- migrate: apply

CREATE TABLE operators (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    name text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- What sign-in compares: the name in one letter case and one Unicode spelling.
    login text NOT NULL UNIQUE,
    password_hash text,
    is_admin boolean NOT NULL DEFAULT false
);

CREATE TABLE api_keys (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    -- Null once the key is revoked. It keeps its row, so that `migrate` never installs it again.
    operator_id uuid REFERENCES operators ON DELETE SET NULL,
    key_hash bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    name text NOT NULL DEFAULT 'installed',
    is_installed boolean NOT NULL DEFAULT false,
    last_used_at timestamptz
);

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

-- migrate: rollback
