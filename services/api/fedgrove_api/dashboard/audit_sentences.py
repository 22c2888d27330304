"""Says in a sentence what an audit entry records."""

from collections import defaultdict

from fedgrove_api.dashboard.wording import count
from fedgrove_api.queries.holdups import FATES
from fedgrove_api.queries.lost_rounds import HEADLINES
from fedgrove_schema.operator_api import AuditEntry
from fedgrove_schema.refusals import REFUSAL_AUDIT_TYPE

_OF_A_BRANCH = {
    "run": "Runs",
    "aggregator": "Lost rounds",
    "round": "Held-up rounds",
    "upload": "Uploads that did not count",
    "result": "Results",
    "branch": "Branches and settings",
    "leaf": "Leaves",
}
_OF_A_TREE = _OF_A_BRANCH | {"tree": "Trees", "member": "Members"}
#: The families of entries that a log can hold, by the column that limits it.
FAMILIES = {
    "branch_id": _OF_A_BRANCH,
    "tree_id": _OF_A_TREE,
    None: _OF_A_TREE | {"account": "Accounts and sign-ins", "key": "API keys"},
}

_SENTENCES = {
    "account.confirmed": "Confirmed who they are, by {by}",
    "account.connected": "Connected {account} to single sign-on",
    "account.created": "Created the account {account}",
    "account.deleted": "Deleted the account {account}",
    "account.disconnected": "Disconnected {account} from single sign-on",
    "account.link_created": "Made a sign-in link for {account}",
    "account.password_set": "Set the password of {account}",
    "account.signed_in": "Signed in by {by}",
    "aggregator.failed": "A round of run {run_number} failed",
    "branch.configured": "Changed the settings",
    "branch.created": "Created the branch {name}",
    "branch.deleted": "Deleted the branch",
    "branch.fields_assigned": "Saved the fields' operations",
    "branch.pacing_changed": "Changed the quorum, deadline or expiry",
    "branch.quorum_changed": "Changed the quorum from {was} to {quorum}",
    "branch.renamed": "Renamed the branch {was} to {name}, as another had its name",
    "key.created": "Created the key {name} for {account}",
    "key.installed": "Installed a key for {account} from the server's settings",
    "key.revoked": "Revoked the key {name} of {account}",
    "leaf.created": "Added the leaf {name}",
    "leaf.deleted": "Deleted the leaf {name}",
    "leaf.renamed": "Renamed the leaf {was} to {name}, as another had its name",
    "leaf.revoked": "Revoked the token of {name}",
    "leaf.rotated": "Rotated the token of {name}",
    "member.removed": "Removed {account} from the tree",
    "member.set": "Gave {account} the role {role}",
    "result.deleted": "Deleted the result of round {round} of run {run_number}",
    "result.kept": "Kept the result of round {round} of run {run_number}",
    "result.lost": "A stored result was found missing or damaged",
    "round.held_up": "{headline}",
    "run.pause": "Paused run {run_number}",
    "run.start": "Started run {run_number}",
    "run.stop": "Stopped run {run_number}",
    "tree.created": "Created the tree {name}",
    "tree.deleted": "Deleted the tree {name}",
    "tree.renamed": "Renamed the tree {was} to {name}, as another had its name",
}
_FATES = {f"upload.{kind}": fate for kind, fate in FATES.items()}


def sentence(entry: AuditEntry) -> str:
    detail = entry.model_extra or {}
    if entry.type == REFUSAL_AUDIT_TYPE:
        return f"A round was refused: {HEADLINES[detail.get('cause', detail['reason'])]}"
    if entry.type.startswith("upload."):
        times = f", {count(detail['count'], 'time')}" if detail["count"] > 1 else ""
        return f"An upload from {detail['name']} {_FATES[entry.type]}{times}"
    if entry.type == "account.changed":
        made = "Made {} an admin" if detail["is_admin"] else "Took admin rights away from {}"
        why = ", as their groups at the provider say" if detail.get("by_group") else ""
        return made.format(detail["account"]) + why
    if entry.type == "account.created" and "group" in detail:
        return f"Created the account {detail['account']}, for a member of {detail['group']}"
    if entry.type == "account.created" and detail.get("is_admin"):
        return f"Created the account {detail['account']}, as an admin"
    if detail.get("account_deleted"):
        return f"Deleted the account {detail['account']}, which had the role {detail['role']}"
    if "changes" in detail:
        return f"Changed the operation of {count(len(detail['changes']), 'field')}"
    return _SENTENCES.get(entry.type, entry.type).format_map(defaultdict(str, detail))
