"""What a browser would send, without one."""

import re

import httpx

from tests.support.accounts import PASSWORD
from tests.support.federation import api, data


class Visitor:
    def __init__(self, url, trust=None, **headers):
        self.http = api(url, trust=trust)
        self.http.base_url = httpx.URL(url)
        self.http.headers.update(headers)

    def token(self):
        page = self.http.get("/sign-in").text
        return {"x-csrf-token": re.search(r'csrf-token" content="(\w+)"', page)[1]}

    def send(self, method, path, **body):
        return self.http.request(method, path, json=body, headers=self.token())

    def try_password(self, name, password=PASSWORD):
        return self.send("POST", "/sign-in", name=name, password=password)

    def try_link(self, link):
        return self.send("POST", "/sign-in/link", token=link.partition("#")[2])

    def enter(self, person):
        data(self.try_link(person.link()))
        return self

    def is_signed_in(self):
        return self.http.get("/account").status_code == 200
