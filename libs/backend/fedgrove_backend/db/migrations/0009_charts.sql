-- Summaries of rounds, from which a chart is drawn at the same cost however long the run is.

-- Whoever changes a branch's summaries holds the lock on its row here.
CREATE TABLE summarised (
    branch_id uuid PRIMARY KEY REFERENCES branches ON DELETE CASCADE,
    -- The summaries reach up to this round. The sweeper and the dashboard add the rest.
    run_number integer NOT NULL DEFAULT 0,
    round integer NOT NULL DEFAULT 0
);

-- A span is `size` rounds, from round `position * size + 1`.
CREATE TABLE spans (
    branch_id uuid NOT NULL REFERENCES summarised ON DELETE CASCADE,
    run_number integer NOT NULL,
    size integer NOT NULL,
    position integer NOT NULL,
    slowest_round integer NOT NULL,
    slowest_phases_s double precision[] NOT NULL,
    -- Each metric's summary, by its title.
    metrics jsonb NOT NULL,
    -- There were more metrics than a span holds.
    is_cut boolean NOT NULL,
    PRIMARY KEY (branch_id, run_number, size, position)
);

-- A report can arrive after its round was summarised. Those stored so far are read with their
-- rounds, so only later ones are marked.
ALTER TABLE metrics ADD is_new boolean NOT NULL DEFAULT false;
ALTER TABLE metrics ALTER is_new SET DEFAULT true;
CREATE INDEX new_reports ON metrics (branch_id, id) WHERE is_new AND lane_id IS NOT NULL;

-- A chart reads one leaf's reports on a round without reading those of a thousand others.
CREATE INDEX reports_by_round_and_leaf ON metrics (lane_id, leaf_id);
DROP INDEX metrics_lane_id_idx;
