-- What holds a round up: uploads that count in no round, and tokens that are not in use yet.

-- When the leaf's token was last rotated or revoked.
ALTER TABLE leaves ADD rotated_at timestamptz;

CREATE INDEX setbacks_by_leaf
    ON audit (branch_id, (detail ->> 'run_number'), (detail ->> 'leaf_id'))
    WHERE type LIKE 'upload.%';
CREATE INDEX holdups_by_round ON audit (branch_id, (detail ->> 'rounds_closed'))
    WHERE type = 'round.held_up';
