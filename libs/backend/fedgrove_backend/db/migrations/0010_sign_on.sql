-- Single sign-on, and a session's fresh proof of identity.

ALTER TABLE operators
    ADD password_set_at timestamptz,
    -- Who the holder is at an OpenID provider. Nothing else ties a sign-in there to an account.
    ADD issuer text,
    ADD subject text,
    -- What a group at the provider gave, it takes away again.
    ADD admitted_by_group boolean NOT NULL DEFAULT false,
    ADD admin_by_group boolean NOT NULL DEFAULT false,
    ADD UNIQUE (issuer, subject),
    ADD CHECK ((issuer IS NULL) = (subject IS NULL));

ALTER TABLE sessions
    ADD by_provider boolean NOT NULL DEFAULT false,
    -- Until then, the session may grant lasting access.
    ADD proven_until timestamptz;

-- A browser that has been sent to the provider, and has yet to come back.
CREATE TABLE sign_on_attempts (
    -- Of the `state` and the browser's cookie together, so that neither works alone.
    attempt_hash bytea PRIMARY KEY,
    purpose text NOT NULL CHECK (purpose IN ('sign_in', 'prove', 'connect')),
    session_hash bytea NOT NULL,
    next_path text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON sign_on_attempts (started_at);
