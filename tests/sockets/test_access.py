import pytest
from django.contrib.auth.models import User

from django_agents import rpc
from django_agents.sockets.origins import is_foreign
from tests.live.agents import LiveClosed, LiveRoom, LiveStaff
from tests.live.clients import cookie_of


def test_every_refusal_looks_the_same_and_says_nothing(sockets):
    refused = [
        sockets.open(LiveClosed()),
        sockets.open(LiveStaff()),
        sockets.open(LiveStaff("denied")),
        sockets.open("/agents/no-such-agent/default"),
        sockets.open("/agents/live-room/" + "n" * 201),
        sockets.open("/somewhere/else"),
        sockets.open(LiveRoom(), host="localhost", origin="http://foreign.example"),
    ]

    for client in refused:
        frames, closed = client.rest()
        assert (frames, closed.code, closed.reason) == ([], 4403, "Refused.")


def test_the_session_says_who_connects_and_who_calls(sockets, client):
    clerk = User.objects.create(username="clerk", is_staff=True)
    visitor = User.objects.create(username="visitor")

    admitted = sockets.open(LiveStaff(), cookie=cookie_of(client, clerk))
    assert admitted.next() == {
        "type": "cf_agent_identity",
        "name": "default",
        "agent": "live-staff",
    }
    assert admitted.call("whoami")["result"] == "clerk"
    assert sockets.open(LiveStaff(), cookie=cookie_of(client, visitor)).rest()[1].code == 4403


def test_a_can_connect_that_fails_admits_nobody(sockets, caplog):
    frames, closed = sockets.open(LiveStaff("broken")).rest()

    assert (frames, closed.code) == ([], 1011)
    assert "a bug in can_connect" in caplog.text


@pytest.mark.parametrize(
    ("origin", "host", "scheme", "expected"),
    [
        (None, "shop.example", "ws", False),
        ("https://shop.example", "shop.example", "wss", False),
        ("HTTPS://Shop.Example", "shop.example", "ws", False),
        ("http://shop.example:8000", "shop.example:8000", "ws", False),
        ("https://app.partner.example", "shop.example", "wss", False),
        ("http://app.partner.example", "shop.example", "wss", True),
        ("http://shop.example", "shop.example", "wss", True),
        ("http://shop.example:9000", "shop.example:8000", "ws", True),
        ("https://shop.example.foreign.example", "shop.example", "wss", True),
        ("https://rebound.example", "rebound.example", "wss", True),
        ("null", "shop.example", "ws", True),
        ("", "shop.example", "ws", True),
        ("http://[", "shop.example", "ws", True),
    ],
)
def test_origins_follow_the_rule_of_csrf(settings, origin, host, scheme, expected):
    settings.ALLOWED_HOSTS = ["shop.example"]
    settings.CSRF_TRUSTED_ORIGINS = ["https://*.partner.example"]
    headers = [(b"host", host.encode())]
    if origin is not None:
        headers.append((b"origin", origin.encode()))

    assert is_foreign({"headers": headers, "scheme": scheme}) is expected


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("SECURE_PROXY_SSL_HEADER", ("HTTP_X_FORWARDED_PROTO", "https")),
        ("SECURE_SSL_REDIRECT", True),
    ],
)
def test_a_site_known_to_be_https_refuses_its_own_name_over_http(settings, setting, value):
    settings.ALLOWED_HOSTS = ["shop.example"]
    setattr(settings, setting, value)
    headers = [(b"host", b"shop.example"), (b"x-forwarded-proto", b"https, http")]

    assert is_foreign({"headers": [*headers, (b"origin", b"http://shop.example")]})
    assert not is_foreign({"headers": [*headers, (b"origin", b"https://shop.example")]})


def test_allowing_every_host_does_not_allow_every_origin(settings):
    settings.ALLOWED_HOSTS = ["*"]
    headers = [(b"host", b"shop.example"), (b"origin", b"https://foreign.example")]

    assert is_foreign({"headers": headers})


def test_only_rpc_methods_can_be_called(sockets):
    room = LiveRoom()
    room.set_state("kept")
    client = sockets.open(room)

    for method in ("destroy", "reset_state", "perform", "state", "__class__", "add.__call__", ""):
        assert "There is no @rpc method" in client.call(method)["error"]
    assert client.call("leters")["error"].endswith('Did you mean "letters"?')
    assert "destroy" not in client.call("destroi")["error"].partition(".")[2]
    assert room.state == "kept"


def test_rpc_on_anything_but_a_function_is_refused():
    with pytest.raises(TypeError, match="@rpc goes on a method"):
        rpc(property(lambda self: None))


def test_frames_reach_only_the_clients_of_their_own_instance(sockets):
    names = ["a", "A", "a ", "a/b", "é?#%\n", "<script>"]
    clients = {name: sockets.greeted(LiveRoom(name)) for name in names}

    for name in names:
        LiveRoom(name).broadcast(name)
        LiveStaff(name).broadcast("for another class")

    for name, client in clients.items():
        assert client.greeting[0]["name"] == name
        assert client.so_far(LiveRoom(name)) == [name]
