-- Trees, branches, leaves and their rounds
-- depends:

-- migrate: apply

-- Its one row tells this database's bucket from another's.
CREATE TABLE installation (id uuid PRIMARY KEY);
INSERT INTO installation VALUES (gen_random_uuid());

CREATE TABLE trees (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    name text NOT NULL,
    -- The account that created it, which it may outlive.
    owner_id uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Whatever changes a branch's run, lanes or uploads holds the lock on its row here.
CREATE TABLE branches (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    tree_id uuid NOT NULL REFERENCES trees ON DELETE CASCADE,
    name text NOT NULL,
    service json NOT NULL,
    -- Not jsonb, which would reorder keys and respell numbers.
    model_config json NOT NULL,
    run_status text NOT NULL DEFAULT 'stop' CHECK (run_status IN ('start', 'pause', 'stop')),
    run_number integer NOT NULL DEFAULT 1 CHECK (run_number > 0),
    -- What the run remembers from its results: their count, layout and the server's state.
    run_state jsonb,
    -- Counters rather than sequences, whose values can commit out of order.
    lanes_closed bigint NOT NULL DEFAULT 0,
    last_position bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- A token is good for whoever showed it when this count was the leaf's `token_change` or more.
    token_changes bigint NOT NULL DEFAULT 0,
    CONSTRAINT a_stop_drops_the_state CHECK (run_status <> 'stop' OR run_state IS NULL)
);
CREATE INDEX ON branches (tree_id, created_at);

CREATE TABLE leaves (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    branch_id uuid NOT NULL REFERENCES branches ON DELETE CASCADE,
    name text NOT NULL,
    -- Null once the token is revoked.
    token_hash bytea,
    last_seen_at timestamptz,
    -- The program that trains as this leaf. It stays if that dies, and is null once it ends well.
    program text,
    rounds_missed bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    token_change bigint NOT NULL DEFAULT 0,
    -- A deleted leaf keeps its row, because past rounds name it.
    deleted boolean NOT NULL DEFAULT false,
    UNIQUE (branch_id, id),
    CONSTRAINT a_deleted_leaf_is_revoked CHECK (NOT deleted OR token_hash IS NULL)
);

-- Thousands of uploads share one layout, so it is kept once.
CREATE TABLE layouts (
    branch_id uuid NOT NULL REFERENCES branches ON DELETE CASCADE,
    digest text NOT NULL,
    fields text NOT NULL,
    is_fixed boolean NOT NULL,
    PRIMARY KEY (branch_id, digest)
);

-- A lane. Once it has closed, users know it as an aggregation.
CREATE TABLE lanes (
    id uuid PRIMARY KEY,
    branch_id uuid NOT NULL REFERENCES branches ON DELETE CASCADE,
    run_number integer NOT NULL,
    status text NOT NULL DEFAULT 'open'
        CHECK (status IN ('open', 'pending', 'complete', 'refused', 'failed', 'voided')),
    number bigint,
    opened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    closed_at timestamptz,
    input_bytes bigint,
    -- A worker owns a pending lane until this time. After it, the lane is announced again.
    lease_until timestamptz,
    lease_id uuid,
    attempts integer NOT NULL DEFAULT 0,
    finished_at timestamptz,
    refusal json,
    round integer,
    skipped boolean NOT NULL DEFAULT false,
    -- The stored result. It is null again once the sweeper has deleted it.
    result jsonb,
    -- The last attempt to read the result found it missing or damaged.
    lost boolean NOT NULL DEFAULT false,
    expires_at timestamptz,
    UNIQUE (branch_id, id),
    UNIQUE (branch_id, number),
    -- A round has one result, so an optimizer is never stepped twice for it.
    UNIQUE (branch_id, run_number, round),
    CONSTRAINT closing_numbers_a_lane CHECK ((number IS NULL) = (closed_at IS NULL)),
    CONSTRAINT only_closed_lanes_are_combined
        CHECK (status = 'voided' OR (status = 'open') = (number IS NULL)),
    CONSTRAINT a_result_has_a_round_and_expires
        CHECK ((status = 'complete') = (round IS NOT NULL AND expires_at IS NOT NULL)),
    CONSTRAINT a_refusal_has_a_reason CHECK ((status = 'refused') = (refusal IS NOT NULL))
);
CREATE UNIQUE INDEX one_open_lane_per_branch ON lanes (branch_id) WHERE status = 'open';
CREATE INDEX ON lanes (branch_id, number) WHERE status = 'pending';
CREATE INDEX ON lanes (expires_at) WHERE result IS NOT NULL;
CREATE INDEX ON lanes ((result ->> 'id')) WHERE result IS NOT NULL;

-- An upload's id is also the name of its object. The row outlives the object.
CREATE TABLE uploads (
    id uuid PRIMARY KEY,
    arrival bigint GENERATED ALWAYS AS IDENTITY,
    branch_id uuid NOT NULL,
    leaf_id uuid NOT NULL,
    -- For a stale upload, the lane that superseded its model.
    lane_id uuid NOT NULL,
    status text NOT NULL CHECK (status IN ('held', 'replaced', 'dropped', 'stale')),
    resend_key bytea,
    layout_digest text NOT NULL,
    -- Null if the leaf declared none.
    weighting double precision CHECK (weighting >= 0 AND weighting < 'Infinity'),
    size bigint NOT NULL,
    crc bigint NOT NULL,
    stored boolean NOT NULL DEFAULT true,
    traceparent text,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    expires_at timestamptz NOT NULL,
    -- A re-send changes nothing.
    UNIQUE (resend_key),
    -- An upload never crosses into another branch's lane.
    FOREIGN KEY (branch_id, leaf_id) REFERENCES leaves (branch_id, id) ON DELETE CASCADE,
    FOREIGN KEY (branch_id, lane_id) REFERENCES lanes (branch_id, id) ON DELETE CASCADE
);
CREATE UNIQUE INDEX one_upload_per_leaf_and_lane ON uploads (lane_id, leaf_id)
    WHERE status = 'held';
CREATE INDEX ON uploads (lane_id);
CREATE INDEX ON uploads (leaf_id, arrival);
CREATE INDEX ON uploads (branch_id) WHERE stored;

-- The outbox, and the log from which listeners catch up.
CREATE TABLE events (
    branch_id uuid NOT NULL REFERENCES branches ON DELETE CASCADE,
    position bigint NOT NULL,
    type text NOT NULL,
    body json NOT NULL,
    traceparent text,
    published boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (branch_id, position)
);
CREATE INDEX ON events (created_at);
CREATE INDEX ON events (created_at) WHERE NOT published;

-- A result has reached a leaf. Kept only while that can matter, so nothing refers to it.
CREATE TABLE receipts (
    lane_id uuid NOT NULL,
    leaf_id uuid NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    link_until timestamptz,
    PRIMARY KEY (lane_id, leaf_id)
);
CREATE INDEX ON receipts (at);

CREATE TABLE tickets (
    ticket_hash bytea PRIMARY KEY,
    request_id uuid NOT NULL,
    leaf_id uuid NOT NULL REFERENCES leaves ON DELETE CASCADE,
    expires_at timestamptz NOT NULL,
    token_changes bigint NOT NULL DEFAULT 0
);

-- Objects to delete at `delete_at`, unless a row refers to them by then.
CREATE TABLE garbage (
    object_id uuid PRIMARY KEY,
    delete_at timestamptz NOT NULL
);

-- An entry outlives its branch, its tree and its operator, so it keeps their names.
CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    branch_id uuid,
    type text NOT NULL,
    operator_id uuid,
    detail json NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    tree_id uuid,
    branch_name text,
    operator_name text
);
CREATE INDEX ON audit (branch_id, id);
CREATE INDEX ON audit (tree_id, id);

CREATE TABLE metrics (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    branch_id uuid NOT NULL,
    leaf_id uuid NOT NULL,
    lane_id uuid REFERENCES lanes ON DELETE CASCADE,
    mode text NOT NULL CHECK (mode IN ('train', 'test', 'non-federated')),
    data json NOT NULL,
    -- The same report twice is a re-send.
    report_hash bytea NOT NULL UNIQUE,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    FOREIGN KEY (branch_id, leaf_id) REFERENCES leaves (branch_id, id) ON DELETE CASCADE
);
CREATE INDEX ON metrics (branch_id, id);
CREATE INDEX reports_outside_any_round ON metrics (branch_id, id) WHERE lane_id IS NULL;
-- Without these, deleting a branch would scan the table once for each of its lanes and leaves.
CREATE INDEX ON metrics (lane_id);
CREATE INDEX ON metrics (leaf_id);

-- migrate: rollback
