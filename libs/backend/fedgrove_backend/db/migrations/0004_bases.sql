-- An upload's basis, label and floor, and results that outlast their expiry.

ALTER TABLE branches
    -- The run was started with a quorum of 1, so a result may hold one site. Null until it starts.
    ADD started_alone boolean;
UPDATE branches SET started_alone = (service ->> 'files_per_aggregation')::int = 1
WHERE run_status <> 'stop';

ALTER TABLE leaves
    DROP program,
    -- The numbers of the newest lanes whose results the leaf has fetched, and has been told of.
    ADD fetched_lane bigint NOT NULL DEFAULT 0,
    ADD told_lane bigint NOT NULL DEFAULT 0,
    ADD fetched_at timestamptz,
    -- Digests of what the leaf began this run with, which must agree with the other leaves'.
    ADD start_run integer,
    ADD start_model text,
    ADD start_frozen text;

ALTER TABLE lanes
    -- The number of the lane whose result its uploads follow, or 0 if they follow none.
    ADD basis bigint NOT NULL DEFAULT 0,
    -- How many sites count in its result.
    ADD sites integer,
    -- Why its result outlasts its expiry.
    ADD kept text CHECK (kept IN ('last_model', 'operator'));

ALTER TABLE uploads
    ADD label text,
    -- The fewest sites that it may be combined with.
    ADD min_sites integer NOT NULL DEFAULT 2,
    -- It is a later step of a job, so only the sites of the previous step may share its lane.
    ADD continues boolean NOT NULL DEFAULT false,
    -- Unless this is null, the upload counts only until then: while a request waits for its result.
    ADD attended_until timestamptz;
UPDATE uploads SET min_sites = 1 FROM branches
WHERE branches.id = branch_id AND started_alone AND stored;

-- Uploads that were taken back before they had arrived, and that must be rejected if they do.
CREATE TABLE withdrawals (
    resend_key bytea PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Only a report with an id can be told from its re-send.
ALTER TABLE metrics ALTER report_hash DROP NOT NULL;

-- A run's service cannot change, and the audit log has it as it was when the run had results.
WITH runs AS MATERIALIZED (
    SELECT branch_id, run_number, last_round, 'per-field' IS DISTINCT FROM (
        SELECT detail -> 'service' ->> 'current' FROM audit
        WHERE branch_id = run.branch_id AND type IN ('branch.created', 'branch.configured')
        AND at <= run.ended_at ORDER BY id DESC LIMIT 1
    ) AS is_learning
    FROM (
        SELECT branch_id, run_number, max(round) AS last_round, max(finished_at) AS ended_at
        FROM lanes WHERE status = 'complete' GROUP BY branch_id, run_number
    ) AS run
)
UPDATE lanes SET
    basis = CASE WHEN round > 1 THEN number - 1 ELSE 0 END,
    kept = CASE WHEN is_learning AND round = last_round AND result IS NOT NULL THEN 'last_model' END,
    sites = (
        SELECT count(*) FROM uploads
        WHERE lane_id = lanes.id AND status = 'held' AND (weighting > 0 OR NOT is_learning)
    )
FROM runs
WHERE (lanes.branch_id, lanes.run_number) = (runs.branch_id, runs.run_number)
AND status = 'complete';

ALTER TABLE lanes
    ADD CONSTRAINT a_result_counts_its_sites CHECK ((status = 'complete') = (sites IS NOT NULL));

-- The uploads that are waiting have been accepted, so they are taken to follow the newest result.
UPDATE lanes SET basis = coalesce(number - 1, lanes_closed) FROM branches
WHERE branches.id = branch_id AND status IN ('open', 'pending') AND EXISTS (
    SELECT FROM lanes earlier
    WHERE (earlier.branch_id, earlier.run_number) = (lanes.branch_id, lanes.run_number)
    AND earlier.status IN ('pending', 'complete') AND earlier.id <> lanes.id
);

UPDATE audit SET detail = jsonb_set(
    detail::jsonb, '{message}', '"The sites'' values were erased when one of them was deleted."'
)
WHERE type = 'aggregator.schema_validation.failed' AND detail ->> 'reason' = 'must_match'
AND EXISTS (
    SELECT FROM json_array_elements_text(detail -> 'leaves') AS leaf
    WHERE NOT EXISTS (SELECT FROM leaves WHERE id = leaf::uuid AND NOT deleted)
);
