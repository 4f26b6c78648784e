"""Access ends with the login."""

import time
from datetime import timedelta

import pytest
from channels.routing import URLRouter
from django.conf import settings as project
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import Permission, User
from django.contrib.sessions.backends import file
from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents import AgentsError, routing
from django_agents.live import revocations
from django_agents.sockets import access, guard, logins
from django_agents.sockets.receiver import Receiver
from tests.live.agents import LiveMembers, LiveStaff
from tests.live.clients import cookie_of
from tests.sockets.test_transports import REDIS, layers
from tests.support import wait_until
from tests.testapp.models import Note

members, club = LiveMembers(), LiveMembers("club")

ENGINES = ["db", "cached_db", "cache", "file", "signed_cookies"]
ENDINGS = {
    "logout": lambda user, browser: browser.logout(),
    "password": lambda user, browser: User.objects.filter(pk=user.pk).update(password="another"),
    "deactivation": lambda user, browser: User.objects.filter(pk=user.pk).update(is_active=False),
    "deletion": lambda user, browser: user.delete(),
    "disconnect": lambda user, browser: members.disconnect(user),
}
ACTS = [
    {"type": "rpc", "id": "1", "method": "act"},
    {"type": "cf_agent_state", "state": "written"},
    "a message",
]


@pytest.fixture
def user(transactional_db):
    return User.objects.create(username="clerk", is_staff=True)


@pytest.fixture
def use_engine(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(file.SessionStore, "_storage_path", str(tmp_path), raising=False)

    def use(name):
        settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{name}"
        return {"SESSION_ENGINE": settings.SESSION_ENGINE, "SESSION_FILE_PATH": str(tmp_path)}

    return use


@pytest.fixture
def quick_sweeps(monkeypatch):
    monkeypatch.setattr(guard, "SWEEP_SECONDS", 0.02)


@pytest.fixture
def no_sweeps(monkeypatch):
    monkeypatch.setattr(guard, "SWEEP_SECONDS", 3600)


@pytest.fixture
def quick_asking(monkeypatch):
    monkeypatch.setattr(access, "ASK_AGAIN_SECONDS", 0.05)


def ending_of(socket):
    frames, closed = socket.rest()
    return frames, closed.code


def is_served(socket):
    return socket.call("user_attribute", "is_authenticated")["result"]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_idle_socket_is_closed_when_its_login_ends_and_no_other_is(
    sockets, use_engine, quick_sweeps, engine
):
    use_engine(engine)
    opened = {}
    for name in [*ENDINGS, "bystander"]:
        user, browser = User.objects.create(username=name), Client()
        opened[name] = user, browser, sockets.open(members, cookie=cookie_of(browser, user))
    elsewhere = sockets.open(members, cookie=cookie_of(Client(), opened["logout"][0]))
    for _, _, socket in opened.values():
        assert is_served(socket)

    for name, end in ENDINGS.items():
        user, browser, socket = opened[name]
        end(user, browser)
        assert ending_of(socket) == ([], 4403), name

    assert is_served(opened["bystander"][2])
    assert is_served(elsewhere)


@pytest.mark.parametrize("engine", ["db", "signed_cookies"])
def test_nothing_is_acted_on_between_the_end_and_the_next_sweep(
    sockets, use_engine, no_sweeps, engine
):
    use_engine(engine)
    for name, end in ENDINGS.items():
        user, browser = User.objects.create(username=name), Client()
        cookie = cookie_of(browser, user)
        tabs = [sockets.open(members, cookie=cookie) for _ in ACTS]
        assert all(map(is_served, tabs))

        end(user, browser)

        for tab, frame in zip(tabs, ACTS, strict=True):
            tab.send(frame)
            assert ending_of(tab) == ([], 4403), (name, frame)
            tab.close()
    assert (Note.objects.count(), members.state) == (0, None)


def test_what_a_user_sent_before_leaving_is_still_acted_on(sockets, client, user):
    socket = sockets.greeted(members, cookie=cookie_of(client, user))

    for frame in ACTS:
        socket.send(frame)
    socket.close()

    assert (Note.objects.count(), members.state) == (2, "written")


def test_a_password_that_a_call_changes_ends_access_too(sockets, client, user, no_sweeps):
    socket = sockets.open(members, cookie=cookie_of(client, user))
    assert socket.call("change_password")["success"]

    socket.send(ACTS[0])

    assert ending_of(socket) == ([], 4403)


def test_an_expired_session_ends_access(sockets, client, user, quick_sweeps):
    socket = sockets.greeted(members, cookie=cookie_of(client, user))

    Session.objects.update(expire_date=timezone.now() - timedelta(seconds=1))

    assert ending_of(socket) == ([], 4403)


@pytest.mark.parametrize("has_id", [True, False])
def test_a_signed_cookie_that_has_changed_since_is_still_logged_out(
    sockets, use_engine, user, has_id
):
    use_engine("signed_cookies")
    browser = Client()
    browser.force_login(user)

    def edit_session(**entries):
        session = browser.session
        session.update(entries)
        if not has_id:
            session.pop(revocations.LOGIN_ID, None)
        session.save()
        browser.cookies["sessionid"] = session.session_key
        return f"sessionid={session.session_key}"

    cookie = edit_session()
    socket = sockets.greeted(members, cookie=cookie)
    edit_session(basket=3)
    assert is_served(socket)

    browser.logout()

    socket.send(ACTS[0])
    assert ending_of(socket) == ([], 4403)
    if has_id:
        assert ending_of(sockets.open(members, cookie=cookie)) == ([], 4403)
    assert is_served(sockets.open(members, cookie=cookie_of(browser, user)))


def test_a_change_to_the_user_is_put_to_can_connect_before_the_next_call(
    sockets, client, user, no_sweeps
):
    cookie = cookie_of(client, user)
    staff, member = (sockets.greeted(agent, cookie=cookie) for agent in (LiveStaff(), members))

    User.objects.update(is_staff=False, first_name="Demoted")

    staff.send({"type": "rpc", "id": "1", "method": "whoami"})
    assert ending_of(staff) == ([], 4403)
    assert member.call("user_attribute", "first_name")["result"] == "Demoted"


def test_can_connect_is_asked_again_without_what_the_user_had_cached(
    sockets, client, user, quick_asking
):
    user.user_permissions.add(Permission.objects.get(codename="view_group"))
    socket = sockets.greeted(club, cookie=cookie_of(client, user))

    user.user_permissions.clear()

    assert ending_of(socket) == ([], 4403)


@pytest.mark.parametrize(("answer", "code"), [(lambda: False, 4403), (lambda: 1 / 0, 1011)])
def test_an_anonymous_client_is_asked_about_again_too(
    sockets, monkeypatch, quick_asking, answer, code
):
    monkeypatch.setattr(LiveMembers, "can_connect", lambda *_: True)
    socket = sockets.greeted(members)

    monkeypatch.setattr(LiveMembers, "can_connect", lambda *_: answer())

    assert ending_of(socket) == ([], code)


class SuspendingBackend(ModelBackend):
    def get_user(self, user_id):
        return None if Note.objects.about("suspended").exists() else super().get_user(user_id)


def test_a_backend_with_rules_of_its_own_is_asked_again(
    sockets, client, user, settings, quick_asking
):
    settings.AUTHENTICATION_BACKENDS = [f"{__name__}.SuspendingBackend"]
    socket = sockets.greeted(members, cookie=cookie_of(client, user))

    Note.objects.write("suspended")

    assert ending_of(socket) == ([], 4403)


def test_a_user_from_other_middleware_keeps_what_that_set_and_is_watched(sockets, user):
    user.tenant, user.is_superuser = "acme", True

    async def with_token(scope, receive, send):
        await URLRouter(routing.websocket_urlpatterns)({**scope, "user": user}, receive, send)

    socket = sockets.greeted(club, app=with_token)
    User.objects.update(first_name="Renamed")
    answers = [socket.call("user_attribute", name)["result"] for name in ("first_name", "tenant")]
    assert answers == ["Renamed", "acme"]

    User.objects.update(is_active=False)
    socket.send(ACTS[0])
    assert ending_of(socket) == ([], 4403)


def test_disconnect_takes_effect_at_its_place_in_the_transaction(sockets, client, user, no_sweeps):
    cookie = cookie_of(client, user)
    socket = sockets.greeted(members, cookie=cookie)
    to_another = sockets.greeted(LiveMembers("another"), cookie=cookie)
    of_another = sockets.greeted(members, cookie=cookie_of(Client(), User.objects.create()))
    with transaction.atomic():
        members.disconnect(user)
        transaction.set_rollback(True)
    assert is_served(socket)

    with transaction.atomic():
        members.broadcast("before")
        members.disconnect(str(user.pk))
        members.broadcast("after")

    frames, closed = socket.rest()
    assert (frames, closed.code, closed.reason) == (["before"], 4403, "Access has ended.")
    assert of_another.so_far(members) == ["before", "after"]
    assert is_served(to_another)
    assert is_served(sockets.open(members, cookie=cookie))


def test_disconnect_reaches_a_socket_that_is_just_being_admitted(
    sockets, client, user, monkeypatch, quick_sweeps
):
    def admit_as_the_right_is_taken(agent, user, scope):
        agent.disconnect(user)
        return True

    monkeypatch.setattr(LiveMembers, "can_connect", admit_as_the_right_is_taken)
    monkeypatch.setattr(access, "ASK_AGAIN_SECONDS", 3600)

    assert sockets.open(members, cookie=cookie_of(client, user)).rest()[1].code == 4403


@pytest.mark.parametrize("wrong", [None, "nobody", User(), [1]])
def test_disconnect_refuses_what_is_no_user(wrong):
    with pytest.raises(AgentsError, match="user"):
        members.disconnect(wrong)


def test_a_login_that_cannot_be_checked_is_not_trusted(sockets, client, user, monkeypatch):
    def fail(store, keys):
        raise ConnectionError("The session store is away")

    monkeypatch.setattr(access, "ASK_AGAIN_SECONDS", 0.05)
    cookie = cookie_of(client, user)
    idle, calling = (sockets.open(members, cookie=cookie) for _ in range(2))
    assert is_served(idle)
    assert is_served(calling)
    monkeypatch.setattr(logins, "_load_sessions", fail)
    monkeypatch.setattr(access, "UNCHECKED_SECONDS", 0.1)

    calling.send(ACTS[0])

    assert ending_of(calling) == ending_of(idle) == ([], 1013)
    assert not Note.objects.exists()


@pytest.mark.parametrize(("engine", "queries"), [("db", 6), ("cache", 4)])
def test_a_thousand_logins_are_checked_and_asked_about_in_a_few_queries(
    db, use_engine, settings, engine, queries
):
    use_engine(engine)
    local = "django.core.cache.backends.locmem.LocMemCache"
    settings.CACHES = {"default": {"BACKEND": local, "OPTIONS": {"MAX_ENTRIES": 2000}}}
    store = Client().session.__class__
    User.objects.bulk_create(User(username=number) for number in range(1000))
    crowd, rows = {}, []
    for user in User.objects.all():
        session = store(f"session-{user.pk}")
        data = {
            "_auth_user_id": str(user.pk),
            "_auth_user_backend": project.AUTHENTICATION_BACKENDS[0],
        }
        session._session_cache, session.accessed = data, True
        if engine == "db":
            rows.append(session.create_model_instance(data))
        else:
            session.save(must_create=True)
        crowd[logins.Login(members._address, user, session)] = user
    Session.objects.bulk_create(rows)

    with CaptureQueriesContext(connection) as sent:
        logins.check(crowd)
        users = [login.current_user(user, has_changed=False) for login, user in crowd.items()]

    assert len(sent) == queries
    assert users == list(crowd.values())
    assert not any(login.has_ended or login.version for login in crowd)


ON_REDIS = {
    **layers(REDIS, project.TEST_REDIS_URL),
    "CACHES": {
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": project.TEST_REDIS_URL,
            "KEY_PREFIX": f"test-{time.time_ns()}",
        }
    },
    "SESSION_COOKIE_AGE": 600,
}
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.mark.parametrize(
    ("engine", "more"),
    [
        pytest.param("signed_cookies", {}, marks=pytest.mark.slow),
        pytest.param("cache", ON_REDIS, marks=pytest.mark.redis),
        *(pytest.param(name, {}, marks=EXHAUSTIVE) for name in ("db", "cached_db", "file")),
        pytest.param("db", ON_REDIS, marks=[pytest.mark.redis, pytest.mark.exhaustive]),
    ],
)
def test_access_ends_in_every_web_process(daphne, use_engine, settings, engine, more):
    for name, value in more.items():
        setattr(settings, name, value)
    servers = [daphne(django_settings=use_engine(engine) | more) for _ in range(2)]
    opened = []
    for name, end in ENDINGS.items():
        user, browser = User.objects.create(username=name), Client()
        cookie = cookie_of(browser, user)
        tabs = [server.open(members, cookie=cookie) for server in servers]
        assert all(map(is_served, tabs))
        opened.append((end, user, browser, tabs))

    for end, user, browser, (_, calling) in opened:
        end(user, browser)
        calling.send(ACTS[0])

    for *_, tabs in opened:
        assert [ending_of(tab) for tab in tabs] == [([], 4403)] * 2
    assert not Note.objects.exists()
    assert not any("Traceback" in server.process.output for server in servers)


class Vector(list):
    """Compares as a numpy array does."""

    def __eq__(self, other):
        raise ValueError("The truth value of an array is ambiguous")

    __ne__ = __eq__
    __hash__ = None


@pytest.fixture
def read_last_name_as(monkeypatch):
    def use(convert):
        converters = [lambda value, *_: convert(value)]
        field = User._meta.get_field("last_name")
        monkeypatch.setattr(field, "get_db_converters", lambda _: converters)

    return use


@pytest.mark.parametrize("convert", [Vector, lambda text: float(text or "nan")])
def test_a_column_that_cannot_be_compared_is_changed_only_when_it_is(
    sockets, client, user, read_last_name_as, monkeypatch, convert
):
    asked = []
    monkeypatch.setattr(LiveMembers, "can_connect", lambda *_: asked.append(1) or True)
    cookie = cookie_of(client, user)
    read_last_name_as(convert)
    socket = sockets.open(members, cookie=cookie)
    assert (is_served(socket), len(asked)) == (True, 1)

    User.objects.update(last_name="1")

    assert (is_served(socket), is_served(socket), len(asked)) == (True, True, 2)


@pytest.mark.parametrize("where", ["field", "method"])
def test_an_error_in_one_login_ends_only_that(
    sockets, user, read_last_name_as, monkeypatch, quick_sweeps, caplog, where
):
    def read(last_name):
        return 1 / 0 if last_name == "damaged" else "fine"

    if where == "field":
        read_last_name_as(read)
    else:
        monkeypatch.setattr(User, "get_session_auth_hash", lambda self: read(self.last_name))
    cookies = [cookie_of(Client(), one) for one in (user, User.objects.create())]
    damaged, other = (sockets.greeted(members, cookie=cookie) for cookie in cookies)

    User.objects.filter(pk=user.pk).update(last_name="damaged")

    assert damaged.rest()[1].code == 1011
    assert is_served(other)
    assert "ZeroDivisionError" in caplog.text


def test_a_cached_user_whose_row_is_inactive_is_refused(sockets, user):
    async def with_token(scope, receive, send):
        await URLRouter(routing.websocket_urlpatterns)({**scope, "user": user}, receive, send)

    User.objects.update(is_active=False)

    assert ending_of(sockets.open(members, app=with_token)) == ([], 4403)


@pytest.mark.parametrize("engine", ["db", "signed_cookies"])
def test_a_login_outlasts_the_rotation_of_the_secret_key(
    sockets, use_engine, user, settings, engine
):
    use_engine(engine)
    cookie = cookie_of(browser := Client(), user)
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "the next key"

    assert is_served(sockets.open(members, cookie=cookie))
    assert browser.get("/admin/").status_code == 200


def test_a_session_from_before_a_new_password_opens_no_socket(sockets, client, user):
    cookie = cookie_of(client, user)
    User.objects.update(password="another")

    assert ending_of(sockets.open(members, cookie=cookie)) == ([], 4403)


def test_a_new_session_key_ends_the_old_ones_access(sockets, client, user, quick_sweeps):
    socket = sockets.greeted(members, cookie=cookie_of(client, user))

    (session := client.session).cycle_key()

    assert socket.rest()[1].reason == access.ENDED
    assert is_served(sockets.open(members, cookie=f"sessionid={session.session_key}"))


def test_hooks_keep_their_session_while_can_connect_sees_the_stored_one_too(
    sockets, client, user, monkeypatch
):
    seen = []

    def can_connect(agent, user, scope):
        scope["asked"] = scope.get("asked", 0) + 1
        seen.append((scope["session"].get("step"), scope["session"].get("team")))
        return True

    def on_message(agent, connection, step):
        session = connection.scope["session"]
        connection.send({"type": "step", "was": [session.get("step"), connection.scope["asked"]]})
        session["step"] = step

    monkeypatch.setattr(LiveMembers, "can_connect", can_connect)
    monkeypatch.setattr(LiveMembers, "on_message", on_message)
    socket = sockets.greeted(members, cookie=cookie_of(client, user))
    socket.send("address")
    socket.until("step")
    (stored := client.session)["team"] = "blue"
    stored.save()
    User.objects.update(first_name="Renamed")

    socket.send("payment")

    assert socket.until("step")[-1]["was"] == ["address", 2]
    assert seen == [(None, None), ("address", "blue")]


def test_one_check_covers_the_frames_that_came_before_it(
    sockets, client, user, no_sweeps, monkeypatch
):
    monkeypatch.setattr(access, "FRESH_SECONDS", 3600)
    socket = sockets.greeted(members, cookie=cookie_of(client, user))
    checks, check, receive, arrived = [], logins.check, Receiver.receive, []

    def check_once_all_have_come(crowd):
        wait_until(lambda: len(arrived) == 20)
        checks.extend(crowd)
        check(crowd)

    monkeypatch.setattr(Receiver, "receive", lambda *args: arrived.append(receive(*args)))
    monkeypatch.setattr(logins, "check", check_once_all_have_come)

    for _ in range(20):
        socket.send("a message")
    socket.close()

    assert Note.objects.count() == 20
    assert len(checks) <= 2
