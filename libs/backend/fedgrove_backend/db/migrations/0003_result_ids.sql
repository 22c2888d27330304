-- Objects of every kind are looked up by a uuid, so results are indexed by one and not by its text.
DROP INDEX IF EXISTS lanes_expr_idx;
CREATE INDEX results_by_object ON lanes (((result ->> 'id')::uuid)) WHERE result IS NOT NULL;
