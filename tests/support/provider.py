"""A real OpenID provider on loopback, behind a private CA, which can be made to misbehave.

It is oidc-provider-mock. That checks neither PKCE nor a secret that it did not issue, so both are
checked here.
"""

import base64
import hashlib
import json
import re
import ssl
import threading
import uuid
from operator import attrgetter
from urllib.parse import parse_qs, unquote_plus, urlsplit

import flask
import oidc_provider_mock
import trustme
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from joserfc import jws, jwt
from joserfc.jwk import KeySet, RSAKey
from werkzeug.serving import make_server

CLIENT = ("fedgrove", "the provider's secret for fedgrove")

# The provider reads these from the request, and Authlib 1.10 has them only on its payload.
for _name in ("data", "redirect_uri"):
    if not hasattr(FlaskOAuth2Request, _name):
        setattr(FlaskOAuth2Request, _name, property(attrgetter(f"payload.{_name}")))


def new_key(kid=None):
    return RSAKey.generate_key(2048, {"kid": kid or uuid.uuid4().hex})


class Provider:
    def __init__(self, folder):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.trust = ssl.create_default_context(cafile=folder / "ca.pem")
        self._app = oidc_provider_mock.app(require_nonce=True)
        self._app.before_request(self._check)
        self._app.after_request(self._rewrite)
        self._server = make_server("127.0.0.1", 0, self._app, threaded=True, ssl_context=context)
        self.url = f"https://127.0.0.1:{self._server.port}"
        self.settings = {
            "SSL_CERT_FILE": str(folder / "ca.pem"),
            "FEDGROVE_OIDC_ISSUER": self.url,
            "FEDGROVE_OIDC_CLIENT_ID": CLIENT[0],
            "FEDGROVE_OIDC_CLIENT_SECRET": CLIENT[1],
        }
        self.key, self._challenges = new_key(), {}
        #: The query of the latest request to sign someone in.
        self.asked = {}
        self.behave()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def behave(self, *, claims=None, metadata=None, sign=None, answer=None, client=CLIENT):
        """Alter the ID token's claims or signature, the metadata, or the answer to everything."""
        self._claims, self._metadata, self._answer = claims or {}, metadata or {}, answer
        self._sign, self._client = sign or (lambda claims: signed(claims, self.key)), client

    def person(self, subject=None, **claims):
        """Register a person or replace their claims, and return their subject."""
        subject = subject or uuid.uuid4().hex
        self._app.test_client().put(f"{self.url}/users/{subject}", json=claims)
        return subject

    def _check(self):
        request = flask.request
        if request.path != "/oauth2/token":
            return self._answer
        given = request.authorization or {}
        basic = tuple(unquote_plus(given.get(key, "")) for key in ("username", "password"))
        posted = request.form.get("client_id"), request.form.get("client_secret")
        methods = self._metadata.get("token_endpoint_auth_methods_supported")
        if (posted if methods == ["client_secret_post"] else basic) != self._client:
            return {"error": "invalid_client"}, 401
        digest = hashlib.sha256(request.form.get("code_verifier", "").encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if self._challenges.get(request.form["code"]) != ("S256", challenge):
            return {"error": "invalid_grant"}, 400
        return self._answer

    def _rewrite(self, response):
        path, query = flask.request.path, flask.request.args
        if self._answer or response.status_code >= 400:
            return response
        if path == "/oauth2/authorize":
            self.asked = query.to_dict()
            for code in parse_qs(urlsplit(response.location or "").query).get("code", []):
                self._challenges[code] = query["code_challenge_method"], query["code_challenge"]
            # Its page would load a stylesheet from another host.
            response.data = re.sub(rb"<link[^>]*>", b"", response.data)
        elif path == "/jwks":
            return flask.jsonify(KeySet([self.key]).as_dict(private=False))
        elif path == "/oauth2/token":
            claims = json.loads(jws.extract_compact(response.json["id_token"].encode()).payload)
            claims = {k: v for k, v in (claims | self._claims).items() if v is not None}
            return flask.jsonify(response.json | {"id_token": self._sign(claims)})
        elif path.startswith("/.well-known"):
            return flask.jsonify(response.json | self._metadata)
        return response


def signed(claims, key):
    return jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
