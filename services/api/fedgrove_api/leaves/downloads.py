"""The routes by which a leaf follows an upload and gets a result."""

from uuid import UUID

from fastapi import APIRouter, Response
from itsdangerous import BadData, SignatureExpired, URLSafeTimedSerializer

from fedgrove_api.context import Origin, Wait
from fedgrove_api.results.cache import NPZ_RESPONSE, ResultCache
from fedgrove_api.results.outcomes import Outcomes
from fedgrove_api.results.records import Result
from fedgrove_backend.auth.leaves import LeafIdentity
from fedgrove_backend.backend import Backend
from fedgrove_backend.federation import receipts
from fedgrove_backend.http.routers import PREFIX, CurrentLeaf, leaf_router
from fedgrove_schema.leaf_api import MAX_WAIT_S, DownloadLink, Outcome, Reply
from fedgrove_schema.problems import Expired, NotFound


def routers(backend: Backend, outcomes: Outcomes, cache: ResultCache) -> list[APIRouter]:
    routes, by_link = leaf_router(), APIRouter(prefix=PREFIX, tags=["leaf"])
    link_ttl_s = backend.settings.link_ttl_s
    links = URLSafeTimedSerializer(backend.settings.secret.get_secret_value(), salt="download")

    async def note_fetch(leaf: LeafIdentity, result: Result) -> None:
        # The receipt keeps the object, so a link works even if the result expires a moment later.
        await receipts.record_fetch(backend.pool, result.info.aggregation_id, leaf.id, link_ttl_s)

    @routes.get(
        "/file/{file_id}/result",
        response_class=Response,
        responses={200: NPZ_RESPONSE, 202: {"model": Reply[Outcome]}},
    )
    async def result_of_upload(file_id: UUID, leaf: CurrentLeaf, wait: Wait = 0) -> Response:
        """The result of the lane that holds this upload or, with 202, why there is none."""
        state = await outcomes.wait(leaf, file_id, wait, collecting=True)
        if state.result:
            if state.result.info.stale:
                await note_fetch(leaf, state.result)
            return await cache.respond(leaf.branch_id, state.result)
        body = Reply(data=state.outcome).model_dump_json()
        return Response(body, 202, media_type="application/json")

    @routes.get("/file/{file_id}")
    async def upload_status(file_id: UUID, leaf: CurrentLeaf, wait: Wait = 0) -> Reply[Outcome]:
        """What became of an upload of this leaf's."""
        return Reply(data=(await outcomes.wait(leaf, file_id, wait, collecting=False)).outcome)

    @routes.get("/result/{aggregation_id}", response_class=Response, responses={200: NPZ_RESPONSE})
    async def result(aggregation_id: UUID, leaf: CurrentLeaf, kept: bool = False) -> Response:
        """A result of the leaf's branch. With `kept`, also one that has outlasted its expiry."""
        found = await cache.find(leaf.branch_id, aggregation_id, or_kept=kept)
        await note_fetch(leaf, found)
        return await cache.respond(leaf.branch_id, found)

    @routes.get("/file/download/{aggregation_id}")
    async def link(aggregation_id: UUID, leaf: CurrentLeaf, origin: Origin) -> Reply[DownloadLink]:
        """A short-lived link to a result, which needs no credentials."""
        info, stored = found = await cache.find(leaf.branch_id, aggregation_id, or_kept=False)
        await cache.verify(leaf.branch_id, found)
        await note_fetch(leaf, found)
        claim = [str(leaf.branch_id), info.model_dump(mode="json"), stored.model_dump(mode="json")]
        url = f"{origin}{PREFIX}/download?sig={links.dumps(claim)}"
        return Reply(data=DownloadLink(download_url=url))

    @by_link.get("/download", response_class=Response, responses={200: NPZ_RESPONSE})
    async def download(sig: str) -> Response:
        """Where a link leads. It needs only the object store, so it outlasts a database outage."""
        try:
            branch_id, info, stored = links.loads(sig, max_age=link_ttl_s)
        except SignatureExpired:
            raise Expired("The link has expired; ask for a new one.") from None
        except BadData:
            raise NotFound("This is not a link that this server gave; ask for a new one.") from None
        # The published client saves whatever comes, so a short outage is waited out.
        result = Result.from_row({**info, "result": stored})
        return await cache.respond(UUID(branch_id), result, patience_s=MAX_WAIT_S)

    return [routes, by_link]
