"""Sign-in and sign-out routes, which exchange a token for a session cookie."""

import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request
from starlette.responses import RedirectResponse, Response

from claimsift.auth.tokens import SESSION_SECONDS, TokenStore
from claimsift.server.dependencies import AnyUser
from claimsift.server.security_middleware import get_cookie_name

router = APIRouter(include_in_schema=False)

# Browsers resolve a path that starts with // or /\ to another host: an open redirect.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/session")
def sign_in_with_link(request: Request, token: str = "") -> Response:
    return sign_in(request, token)


@router.post("/session")
def sign_in(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/"
) -> Response:
    token_store: TokenStore = request.app.state.token_store
    redirect_path = next if _LOCAL_PATH.fullmatch(next) else "/"
    secret = token.strip()
    if (user := token_store.find_by_secret(secret) or token_store.redeem_link(secret)) is None:
        # The browser that used a link may open it again.
        if request.user and request.user.has_link(secret):
            return RedirectResponse(redirect_path, 303)
        return RedirectResponse(f"/signin?{urlencode({'failed': 1, 'next': redirect_path})}", 303)
    response = RedirectResponse(redirect_path, 303)
    response.set_cookie(
        get_cookie_name(request.scope),
        token_store.open_session(user),
        max_age=SESSION_SECONDS,
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/signout")
def sign_out(request: Request, _: AnyUser) -> Response:
    cookie_name = get_cookie_name(request.scope)
    request.app.state.token_store.close_session(request.cookies.get(cookie_name, ""))
    response = RedirectResponse("/signin", 303)
    response.delete_cookie(cookie_name)
    return response
