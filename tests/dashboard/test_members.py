"""The Members page changes the role that it showed, and says who can reach the tree."""

import re

from playwright.sync_api import expect

from tests.dashboard.steps import dialog, expect_toast, press
from tests.support.accounts import Person
from tests.support.federation import data, failure


def add(page, person):
    page.get_by_label("Name of the account to add").fill(person.name)
    press(page, "Add member")


def test_the_page_reports_what_became_of_each_member(window, stack):
    owner, colleague = Person(stack.access), Person(stack.access)
    admin = Person(stack.access, admin=True)
    tree_id = data(owner.http.post("/trees", json={"name": owner.name}), 201)["id"]
    page = window(owner, f"/trees/{tree_id}/members")
    expect(page.locator("#admins")).to_contain_text(admin.name)

    own = page.get_by_label(f"Role of {owner.name}")
    own.select_option("viewer")
    press(page, f"Change the role of {owner.name}")
    press(dialog(page), "Change my role")
    expect_toast(page, re.compile("only owner"))
    expect(own).to_have_value("owner")

    own.select_option("operator")
    colleague.joins(tree_id, "owner")
    theirs = page.get_by_label(f"Role of {colleague.name}")
    expect(theirs).to_have_value("owner")
    expect(own).to_have_value("operator")
    add(page, colleague)
    expect(page.get_by_role("alert")).to_contain_text("is a member already, as owner")

    press(page, f"Remove {colleague.name}")
    colleague.joins(tree_id, "viewer")
    press(dialog(page), "Remove")
    expect_toast(page, re.compile("has the role viewer, not owner"))
    expect(theirs).to_have_value("viewer")
    theirs.select_option("operator")
    press(page, f"Change the role of {colleague.name}")
    expect_toast(page, f"Changed the role of {colleague.name} from viewer to operator.")
    press(page, f"Remove {colleague.name}")
    press(dialog(page), "Remove")
    expect_toast(page, f"Removed {colleague.name}, who has lost all access to the tree.")
    failure(colleague.http.get(f"/trees/{tree_id}/members"), 404)

    add(page, admin)
    expect_toast(page, re.compile(f"Added {admin.name} as viewer. As an admin of the server"))
    expect(page.get_by_role("rowheader", name=admin.name)).to_contain_text("Admin")
    press(page, f"Remove {admin.name}")
    expect(dialog(page)).to_contain_text("They keep full access")
    press(dialog(page), "Remove")
    expect_toast(page, f"Removed {admin.name}, who keeps full access as an admin.")
    assert [each["name"] for each in data(admin.http.get(f"/trees/{tree_id}/members"))] == [
        owner.name
    ]

    colleague.joins(tree_id, "owner")
    owner.joins(tree_id, "viewer")
    expect(page.get_by_role("button", name=re.compile("Add member|Change|Remove"))).to_have_count(0)


def test_trees_that_two_people_named_alike_are_told_apart(window, stack):
    mine, theirs = Person(stack.access), Person(stack.access)
    for person in (mine, theirs):
        tree = data(person.http.post("/trees", json={"name": "study"}), 201)
    page = window(mine.joins(tree["id"], "viewer"))
    expect(page.locator(".card h2")).to_have_text(
        [f"study Viewer created by {theirs.name}", "study Owner"]
    )
