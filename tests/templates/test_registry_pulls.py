"""The registry client, against docker-registry and servers that misbehave before it."""

import asyncio
import base64
import dataclasses
import email.utils
import hashlib
import hmac
import json
import random
import threading
import time
from functools import partial

import pytest

from sandlot._shared.http import Proxy
from sandlot.server.egress.addresses import Guard
from sandlot.server.egress.dialer import Dialer
from sandlot.server.errors import (
    DiskFull,
    InvalidArgument,
    LimitReached,
    NotFound,
    PermissionDenied,
    TooLarge,
    Unavailable,
)
from sandlot.server.images import patience, web
from sandlot.server.images.credentials import Aws, Basic, Gcp
from sandlot.server.images.reference import Reference
from sandlot.server.images.registry import Registries
from sandlot.server.images.session import Session
from sandlot.server.images.sources import Source
from tests.ports.support import free_ports
from tests.templates import images
from tests.templates.registry import (
    PASSWORD,
    USERNAME,
    Answer,
    basic,
    by_token,
    issue_token,
    relay,
    running_registry,
)

LOGIN = Basic(USERNAME, PASSWORD)
IMAGE = images.image(
    images.tar(images.file("big", random.Random(0).randbytes(3 << 20))),
    images.tar(images.file("small", "text")),
    config={"Env": ["A=1"]},
    compressions=("+gzip", "+zstd"),
)
BIG = IMAGE.layers[0]
TOP = images.index(images.image(architecture=images.OTHER_ARCHITECTURE), IMAGE)


@pytest.fixture(scope="module", autouse=True)
def pushed(registry):
    for name in ("team/app:1", "public/app:1", "cache/team/app:1"):
        registry.push(name, TOP)


def make_web(allow=("127.0.0.1",), trusting=None, dialer=Dialer, upstream=None):
    guard = Guard(allow, "caller_allow")
    dialling = dialer(guard, upstream, ())
    if trusting:
        dialling.verifying.load_verify_locations(trusting / "cert.pem")
    return web.Web(dialling, guard)


class Puller:
    def __init__(self, folder, mirrors=(), **options):
        self.registries = Registries(make_web(**options), mirrors, ())
        self.target = folder / "blob"
        self.said = []

    async def pull(self, server, credentials=None, name="team/app:1"):
        """Checks that it gets IMAGE, whole."""
        reference, say = Reference.parse(f"{server.address}/{name}"), self.said.append
        image = await self.registries.resolve(reference, credentials, say)
        assert image.config == {"Env": ["A=1"]}
        for layer, blob in zip(image.layers, IMAGE.layers, strict=True):
            await self.registries.download(reference, credentials, layer, self.target, say)
            assert images.digest(self.target.read_bytes()) == blob.digest
            self.target.unlink()


@pytest.fixture
def puller(tmp_path):
    return partial(Puller, tmp_path)


@pytest.fixture
def front(serve, registry):
    """A proxy. `change` gets each request for the big layer, and the answer to it."""

    def start(change=lambda _, answer: answer, behind=registry, about=BIG.digest, **options):
        def answer(request):
            real = relay(behind, request)
            return change(request, real) if about in request.path else real

        return serve(answer, **options)

    return start


def in_turn(*answers):
    """Gives these, and then the real ones."""
    left = iter(answers)
    return lambda _, real: next(left, real)


def logins(server):
    return {request.headers.get("authorization") for request in server.requests}


async def test_pulls_by_tag_and_by_digest(puller, registry):
    for name in ("team/app:1", f"team/app@{TOP.digest}", f"team/app:ignored@{IMAGE.digest}"):
        await (client := puller()).pull(registry, name=name)
        assert client.said == []


async def test_pulls_dockers_own_manifest_format(puller, registry):
    made = images.image(images.tar(images.file("a")), config={"User": "app"})
    source, target = registry.push("oci:1", made), f"{registry.address}/docker:1"
    plain = ("--src-tls-verify=false", "--dest-tls-verify=false")
    images.skopeo("copy", "--format=v2s2", *plain, f"docker://{source}", f"docker://{target}")
    image = await puller().registries.resolve(Reference.parse(target), None, print)
    assert (image.config, image.layers[0].digest) == ({"User": "app"}, made.layers[0].digest)


async def test_a_missing_image_or_registry_is_told_at_once(puller, registry):
    client = puller()
    with pytest.raises(NotFound, match=r"cannot pull .*team/app:2: .*MANIFEST_UNKNOWN"):
        await client.pull(registry, name="team/app:2")
    closed = Reference.parse(f"127.0.0.1:{free_ports(1)[0]}/a")
    with pytest.raises(Unavailable, match=r"cannot reach .*: connection refused"):
        await client.registries.resolve(closed, None, client.said.append)
    assert client.said == []


async def test_a_password_is_needed_and_one_callers_does_not_serve_another(
    puller, private_registry
):
    client = puller()
    await client.pull(private_registry, LOGIN)
    with pytest.raises(PermissionDenied, match="needs credentials"):
        await client.pull(private_registry)
    with pytest.raises(PermissionDenied, match="refused the credentials") as caught:
        await client.pull(private_registry, Basic(USERNAME, "hunter2"))
    assert "hunter2" not in str(caught.value)


async def test_tokens_are_fetched_kept_and_renewed(puller, registry, serve, keys):
    lifetimes = iter([-600])  # the first has expired by the time it is used
    issuer = serve(lambda request: issue_token(keys, request, next(lifetimes, 300)))
    with running_registry(
        registry.storage.parent, by_token(f"{issuer.url}/t?a=b", keys)
    ) as guarded:
        client = puller()
        await client.pull(guarded, LOGIN)
        asked = "/t?a=b&service=tests&scope=repository%3Ateam%2Fapp%3Apull"
        assert [request.path for request in issuer.requests] == [asked, asked]

        await client.pull(guarded, name="public/app:1")
        with pytest.raises(PermissionDenied, match="needs credentials"):
            await client.pull(guarded)
        with pytest.raises(PermissionDenied, match="refused the credentials"):
            await client.pull(guarded, Basic(USERNAME, "wrong"))


async def test_a_service_accounts_key_is_the_password(puller, serve, registry):
    key = '{\n  "type": "service_account"\n}'

    def google(request):
        if request.headers.get("authorization") == basic("_json_key", key):
            return relay(registry, request)
        return Answer(401, headers={"www-authenticate": 'Basic realm="r"'})

    await puller().pull(serve(google), Gcp(key))


def amazon(request):
    """Checks a signature as the receiver does: from the request, and the secret "secret"."""
    algorithm, _, rest = request.headers["authorization"].partition(" ")
    fields = dict(each.split("=") for each in rest.split(", "))
    key_id, _, scope = fields["Credential"].partition("/")
    moment, names = request.headers["x-amz-date"], fields["SignedHeaders"].split(";")
    assert (key_id, scope) == ("AKID", f"{moment[:8]}/eu-west-1/ecr/aws4_request")
    assert request.headers["x-amz-target"].endswith("_V20150921.GetAuthorizationToken")
    lines = [
        request.method,
        request.path,
        "",
        *(f"{n}:{request.headers[n]}" for n in sorted(names)),
    ]
    lines += ["", fields["SignedHeaders"], hashlib.sha256(request.body).hexdigest()]
    summary = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    key = b"AWS4secret"
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    statement = f"{algorithm}\n{moment}\n{scope}\n{summary}".encode()
    if fields["Signature"] != hmac.new(key, statement, "sha256").hexdigest():
        return Answer(400, b'{"__type": "InvalidSignatureException"}')
    token = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
    return Answer(body=json.dumps({"authorizationData": [{"authorizationToken": token}]}).encode())


async def test_aws_keys_are_traded_for_a_password(puller, serve, private_registry):
    ecr = serve(amazon)
    await puller().pull(private_registry, Aws("AKID", "secret", "eu-west-1", ecr.url))
    assert len(ecr.requests) == 1
    with pytest.raises(PermissionDenied, match="ECR refused the AWS keys: InvalidSignature"):
        await puller().pull(private_registry, Aws("AKID", "wrong", "eu-west-1", ecr.url))


async def test_tls_is_verified(puller, front, keys):
    secure = front(keys=keys)
    await puller(trusting=keys).pull(secure)
    with pytest.raises(Unavailable, match="certificate is not trusted"):
        await puller().pull(secure)


async def test_an_unlisted_plain_registry_is_pointed_to_the_setting(registry):
    session = Session(make_web(), Source(registry.address, ("https",), "team/app", None, False))
    with pytest.raises(Unavailable, match="must be in the server's insecure_registries"):
        async with session.get("manifests/1", {}):
            pass


async def test_tls_is_never_given_up_for_a_redirect_or_a_token(puller, front, serve, keys):
    plain = serve(lambda _: Answer(body=BIG.raw))
    challenge = {"www-authenticate": f'Bearer realm="{plain.url}"'}
    for answer, why in (
        (Answer(307, headers={"location": plain.url}), "from HTTPS to plain HTTP"),
        (Answer(401, headers=challenge), "token server that lacks HTTPS"),
    ):
        with pytest.raises(PermissionDenied, match=why):
            await puller(trusting=keys).pull(front(in_turn(answer), keys=keys), LOGIN)
    assert plain.requests == []


async def test_credentials_do_not_follow_a_redirect(puller, front, serve, private_registry):
    def redirecting(to):
        return front(lambda *_: Answer(307, headers={"location": to.url}), private_registry)

    storage = serve(lambda _: Answer(body=BIG.raw))
    await puller().pull(redirecting(storage), LOGIN)
    asking = serve(lambda _: Answer(401, headers={"www-authenticate": 'Basic realm="r"'}))
    with pytest.raises(PermissionDenied):
        await puller().pull(redirecting(asking), LOGIN)
    assert logins(storage) == logins(asking) == {None}


async def test_a_registry_may_be_another_name_for_a_public_one(puller, registry, serve, keys):
    issuer = serve(lambda request: issue_token(keys, request))
    with running_registry(registry.storage.parent, by_token(issuer.url, keys)) as real:

        def redirect(request):
            path = request.path.replace("/team/", "/public/")
            return Answer(307, headers={"location": f"http://{real.address}{path}"})

        await puller().pull(serve(redirect), LOGIN)
    assert logins(issuer) == {None}


async def test_the_guard_covers_registries_redirects_and_token_servers(puller, front, serve):
    closed = serve(lambda _: Answer(body=BIG.raw))
    refusal = pytest.raises(PermissionDenied, match=f"may not reach {closed.address}.*caller_allow")
    with refusal:
        await puller(allow=()).pull(closed)
    by_name = Reference.parse(f"localhost:{closed.server_port}/a")
    with pytest.raises(PermissionDenied, match="is a loopback address"):
        await puller(allow=()).registries.resolve(by_name, None, print)
    for answer in (
        Answer(302, headers={"location": closed.url}),
        Answer(401, headers={"www-authenticate": f'Bearer realm="{closed.url}"'}),
    ):
        allowed = front(in_turn(answer))
        with refusal:
            await puller(allow=[allowed.address]).pull(allowed)
    assert closed.requests == []


async def test_a_mirror_serves_first_with_its_own_login(puller, front, private_registry):
    origin, mirror = front(), front(behind=private_registry)
    entry = f"{origin.address}=http://{USERNAME}:open%20sesame@{mirror.address}/cache"
    await puller([entry], allow=()).pull(origin, Basic("me", "mine"))
    assert (origin.requests, logins(mirror)) == ([], {None, basic()})
    assert mirror.requests[1].path == "/v2/cache/team/app/manifests/1"


@pytest.mark.parametrize(
    "fault",
    [Answer(404), Answer(429), Answer(500), Answer(body=bytes(len(BIG.raw)))],
    ids=["missing", "limited", "failing", "corrupt"],
)
async def test_the_registry_serves_what_a_mirror_does_not(puller, front, private_registry, fault):
    mirror = front(lambda *_: fault)
    client = puller([f"{private_registry.address}={mirror.url}"])
    await client.pull(private_registry, LOGIN)
    assert logins(mirror) == {None}
    assert [line.partition(" did not")[0] for line in client.said] == [
        f"The mirror {mirror.address}"
    ]


async def test_rate_limits_are_waited_out(puller, front):
    past = email.utils.formatdate(time.time() - 60, usegmt=True)
    answers = Answer(429, headers={"retry-after": "1"}), Answer(503, headers={"retry-after": past})
    limited, client, began = (
        front(in_turn(*answers), about="manifests/1"),
        puller(),
        time.monotonic(),
    )
    await client.pull(limited)
    assert time.monotonic() - began >= 2
    assert client.said == [
        f"{limited.address} is limiting requests (status 429): trying again in 1 s",
        f"{limited.address} is unavailable (status 503): trying again in 1 s",
    ]


async def test_the_wait_has_an_end(puller, front, monkeypatch):
    monkeypatch.setitem(patience.MAX_WAIT_SECONDS, 429, 1)
    with pytest.raises(LimitReached, match=r"is limiting requests .* still"):
        await puller().pull(front(lambda *_: Answer(429)))


async def test_a_wait_can_be_cancelled_and_leaves_no_file(puller, front):
    client = puller()
    limited = front(lambda *_: Answer(429, headers={"retry-after": "600"}))
    pulling = asyncio.create_task(client.pull(limited))
    while not (client.said or pulling.done()):
        await asyncio.sleep(0.01)
    assert client.said[0].endswith("in 600 s")
    pulling.cancel()
    with pytest.raises(asyncio.CancelledError):
        await pulling
    assert not client.target.exists()


def ranges(server):
    return [each.headers.get("range") for each in server.requests if BIG.digest in each.path]


async def test_a_broken_transfer_goes_on_from_where_it_was(puller, front):
    flaky = front(lambda _, real: dataclasses.replace(real, cut_at=400_000))
    await puller().pull(flaky)
    assert ranges(flaky) == [None, *(f"bytes={400_000 * n}-" for n in range(1, 8))]


async def test_a_transfer_starts_again_where_ranges_are_not_served(puller, front):
    answers = Answer(body=BIG.raw, cut_at=2_000_000), Answer(502), Answer(body=BIG.raw)
    flaky = front(in_turn(*answers))
    await puller().pull(flaky)
    assert ranges(flaky) == [None, "bytes=2000000-", "bytes=2000000-"]


async def test_a_stalled_transfer_is_resumed(puller, front, monkeypatch):
    monkeypatch.setattr(web, "STALL_SECONDS", 1)
    client, hold = puller(), threading.Event()
    await client.pull(stalling := front(in_turn(Answer(body=BIG.raw, cut_at=1000, hold=hold))))
    hold.set()
    assert client.said[0] == f"{stalling.address} stalled for 1 s: resuming"


@pytest.mark.parametrize(
    ("about", "change", "why"),
    [
        (BIG.digest, lambda raw: raw[:-1] + b"!", "a layer has the wrong digest"),
        (BIG.digest, lambda raw: raw + b"!", "longer than its stated"),
        (BIG.digest, lambda raw: raw[:-1], f"bytes, not {len(BIG.raw)}"),
        (TOP.digest, lambda raw: raw + b" ", "manifest has the wrong digest"),
        (IMAGE.digest, lambda raw: raw + b" ", "manifest has the wrong digest"),
        (IMAGE.children[0].digest, lambda raw: raw + b" ", "configuration has the wrong digest"),
    ],
    ids=["layer", "longer", "shorter", "index", "manifest", "configuration"],
)
async def test_what_does_not_match_its_digest_is_refused(puller, front, about, change, why):
    client = puller()
    lying = front(lambda _, real: Answer(body=change(real.body)), about=about)
    with pytest.raises(InvalidArgument, match=why):
        await client.pull(lying, name=f"team/app@{TOP.digest}")
    assert not client.target.exists()


async def test_a_full_disk_is_named(puller, registry):
    client = puller()
    client.target.symlink_to("/dev/full")
    with pytest.raises(DiskFull):
        await client.pull(registry)


async def test_the_operators_proxy_carries_pulls(puller, serve, registry):
    class Proxying(Dialer):
        def upstream_for(self, target):
            return self.upstream  # loopback would bypass it

    def forward(request):
        path = request.path.removeprefix(f"http://{registry.address}")
        return relay(registry, dataclasses.replace(request, path=path))

    proxy = serve(forward)
    upstream = Proxy("http", "127.0.0.1", proxy.server_port, ("op", "pw"))
    await puller(dialer=Proxying, upstream=upstream).pull(registry)
    assert proxy.requests[-1].path.startswith(f"http://{registry.address}/v2/team/app/blobs/")
    assert {each.headers["proxy-authorization"] for each in proxy.requests} == {basic("op", "pw")}


async def test_a_download_has_its_hash_and_time(serve, tmp_path):
    pages = {
        "/old": Answer(301, headers={"location": "new file?a=b"}),
        "/new%20file?a=b": Answer(
            body=b"text", headers={"last-modified": "Sun, 09 Sep 2001 01:46:40 GMT"}
        ),
    }
    site = serve(lambda request: pages[request.path])
    got = await make_web().download(f"http://me:p%40ss@{site.address}/old", tmp_path / "f", 4)
    assert got == web.Downloaded(hashlib.sha256(b"text").hexdigest(), 1_000_000_000)
    assert ((tmp_path / "f").read_bytes(), logins(site)) == (b"text", {basic("me", "p@ss")})


@pytest.mark.parametrize(
    ("answer", "error", "why"),
    [
        (Answer(404), NotFound, "/file answered with status 404"),
        (Answer(body=b"12345"), TooLarge, "larger than 4 bytes"),
        (Answer(body=b"12345", headers={"content-length": None}), TooLarge, "larger than 4 bytes"),
        (Answer(body=b"1234", cut_at=2), Unavailable, "cut short"),
        (Answer(302, headers={"location": "/file"}), InvalidArgument, "more than 10 times"),
        (Answer(302, headers={"location": "file:///a"}), InvalidArgument, "must begin with http"),
    ],
)
async def test_a_bad_download_leaves_no_file_and_shows_no_secret(
    serve, tmp_path, answer, error, why
):
    url = f"http://me:hunter2@{serve(lambda _: answer).address}/file?key=hunter2"
    with pytest.raises(error, match=why) as caught:
        await make_web().download(url, tmp_path / "f", 4)
    assert "hunter2" not in str(caught.value)
    assert not (tmp_path / "f").exists()
