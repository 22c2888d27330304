-- Names that are unique within their parent, and the audit log's names of trees.

ALTER TABLE audit ADD tree_name text;

-- A deleted tree's name is left only in the entry that created it.
UPDATE audit SET tree_name = created.name FROM (
    SELECT tree_id, detail ->> 'name' AS name FROM audit WHERE type = 'tree.created'
) AS created
WHERE audit.tree_id = created.tree_id;

-- Of those that share a name, the oldest keeps it, and each of the others gains the start of its
-- id. Among leaves, one that still has a token comes first.
CREATE TEMPORARY TABLE renamed ON COMMIT DROP AS
SELECT kind, id, tree_id, branch_id, name AS was,
    format('%s (%s)', left(name, 189), left(id::text, 8)) AS name
FROM (
    SELECT 'tree' AS kind, id, id AS tree_id, NULL::uuid AS branch_id, name,
        row_number() OVER (PARTITION BY owner_id, lower(name) ORDER BY created_at, id) AS rank
    FROM trees
    UNION ALL
    SELECT 'branch', id, tree_id, id, name,
        row_number() OVER (PARTITION BY tree_id, lower(name) ORDER BY created_at, id)
    FROM branches
    UNION ALL
    SELECT 'leaf', l.id, tree_id, branch_id, l.name, row_number() OVER (
        PARTITION BY branch_id, lower(l.name) ORDER BY token_hash IS NULL, l.created_at, l.id
    )
    FROM leaves l JOIN branches b ON b.id = branch_id WHERE NOT deleted
) AS named
WHERE rank > 1;

UPDATE trees SET name = renamed.name FROM renamed WHERE renamed.id = trees.id;
UPDATE branches SET name = renamed.name FROM renamed WHERE renamed.id = branches.id;
UPDATE leaves SET name = renamed.name FROM renamed WHERE renamed.id = leaves.id;

INSERT INTO audit (type, tree_id, tree_name, branch_id, branch_name, detail)
SELECT kind || '.renamed', t.id, t.name, b.id, b.name, json_build_object('was', was, 'name', r.name)
FROM renamed r JOIN trees t ON t.id = r.tree_id LEFT JOIN branches b ON b.id = r.branch_id;

-- A tree's parent is the account that created it, so a name reveals nobody else's tree.
CREATE UNIQUE INDEX one_tree_of_a_name ON trees (owner_id, lower(name));
CREATE UNIQUE INDEX one_branch_of_a_name ON branches (tree_id, lower(name));
CREATE UNIQUE INDEX one_leaf_of_a_name ON leaves (branch_id, lower(name)) WHERE NOT deleted;
