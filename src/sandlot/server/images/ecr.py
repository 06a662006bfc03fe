"""Trading AWS keys for a password to Amazon's registry."""

import base64
import hashlib
import hmac
import time

from sandlot.server.errors import PermissionDenied, Unavailable
from sandlot.server.images import documents
from sandlot.server.images.credentials import Aws, Basic
from sandlot.server.images.urls import Url
from sandlot.server.images.web import Web

_BODY = b"{}"
_MAX_ANSWER = 64 << 10


def _signed_headers(keys: Aws, url: Url) -> dict[str, str]:
    """By Signature Version 4."""
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {  # in order of name
        "content-type": "application/x-amz-json-1.1",
        "host": url.authority,
        "x-amz-date": moment,
        "x-amz-target": "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken",
    }
    names = ";".join(headers)
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join(["POST", url.target, "", lines, names, hashlib.sha256(_BODY).hexdigest()])
    scope = f"{moment[:8]}/{keys.region}/ecr/aws4_request"
    statement = ["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256(request.encode()).hexdigest()]
    signature = f"AWS4{keys.secret_access_key}".encode()
    for part in (*scope.split("/"), "\n".join(statement)):
        signature = hmac.digest(signature, part.encode(), "sha256")
    return headers | {
        "authorization": f"AWS4-HMAC-SHA256 Credential={keys.access_key_id}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    }


async def log_in(web: Web, keys: Aws) -> Basic:
    domain = "amazonaws.com.cn" if keys.region.startswith("cn-") else "amazonaws.com"
    url = Url.parse(keys.endpoint or f"https://api.ecr.{keys.region}.{domain}/")
    async with web.open(url, _signed_headers(keys, url), post=_BODY) as response:
        if response.status >= 500:
            raise Unavailable(f"ECR answered with status {response.status}")
        raw = await response.read(_MAX_ANSWER)
    answer = documents.mapping(documents.parse(raw, "ECR's answer"), "ECR's answer")
    if response.status != 200:
        kind = documents.shown(answer.get("__type", response.status))
        if "Throttling" in kind:
            raise Unavailable(f"ECR is limiting requests: {kind}")
        raise PermissionDenied(f"ECR refused the AWS keys: {kind}")
    try:
        token = answer["authorizationData"][0]["authorizationToken"]
        username, password = base64.b64decode(token).decode().split(":", 1)
    except (LookupError, TypeError, ValueError):
        raise Unavailable("ECR's answer holds no token") from None
    return Basic(username, password)
