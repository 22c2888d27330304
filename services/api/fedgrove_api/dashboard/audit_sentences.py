"""Says in a sentence what an audit entry records."""

from collections import defaultdict

from fedgrove_api.dashboard.wording import count
from fedgrove_api.queries.lost_rounds import HEADLINES
from fedgrove_schema.operator_api import AuditEntry
from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE

FAMILIES = {
    "run": "Runs",
    "aggregator": "Lost rounds",
    "result": "Results",
    "branch": "Branches and settings",
    "leaf": "Leaves",
    "tree": "Trees",
    "member": "Members",
    "account": "Accounts and sign-ins",
    "key": "API keys",
}

_SENTENCES = {
    "account.changed": "Changed whether {account} is an admin",
    "account.created": "Created the account {account}",
    "account.deleted": "Deleted the account {account}",
    "account.link_created": "Made a sign-in link for {account}",
    "account.password_set": "Set the password of {account}",
    "account.signed_in": "Signed in by {by}",
    "aggregator.failed": "A round of run {run_number} failed",
    "branch.configured": "Changed the settings",
    "branch.created": "Created the branch {name}",
    "branch.deleted": "Deleted the branch",
    "branch.fields_assigned": "Saved the fields' operations",
    "branch.pacing_changed": "Changed the quorum, deadline or expiry",
    "key.created": "Created the key {name} for {account}",
    "key.installed": "Installed a key for {account} from the server's settings",
    "key.revoked": "Revoked the key {name} of {account}",
    "leaf.created": "Added the leaf {name}",
    "leaf.deleted": "Deleted the leaf {name}",
    "leaf.revoked": "Revoked the token of {name}",
    "leaf.rotated": "Rotated the token of {name}",
    "member.removed": "Removed {account} from the tree",
    "member.set": "Gave {account} the role {role}",
    "result.deleted": "Deleted the result of round {round} of run {run_number}",
    "result.kept": "Kept the result of round {round} of run {run_number}",
    "result.lost": "A stored result was found missing or damaged",
    "run.pause": "Paused run {run_number}",
    "run.start": "Started run {run_number}",
    "run.stop": "Stopped run {run_number}",
    "tree.created": "Created the tree {name}",
    "tree.deleted": "Deleted the tree {name}",
}


def sentence(entry: AuditEntry) -> str:
    detail = entry.model_extra or {}
    if entry.type == REFUSAL_AUDIT_TYPE:
        return f"A round was refused: {HEADLINES[detail['reason']]}"
    if "changes" in detail:
        return f"Changed the operation of {count(len(detail['changes']), 'field')}"
    return _SENTENCES.get(entry.type, entry.type).format_map(defaultdict(str, detail))
