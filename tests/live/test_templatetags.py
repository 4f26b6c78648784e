import pytest
from django.template import Context, Template
from django.utils import translation

from tests.live.agents import LiveReview, LiveRoom


def render(job):
    return Template("{% load agents %}{% agent_progress job %}").render(Context({"job": job}))


def test_the_bar_is_right_before_any_script_runs_and_text_stays_text(db, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    fiber = LiveRoom('"><script>').spawn_fiber("perform")
    fiber.report_progress({"message": "<script>", "percent": 0.25})
    fiber.pk = 12345

    with translation.override("de"):
        html = render(fiber)

    assert 'value="0.25"' in html
    assert 'data-id="12345"' in html
    assert html.count("&lt;script&gt;") == 2
    assert "<script>" not in html


def test_text_stays_text_where_the_page_has_turned_escaping_off(db):
    fiber = LiveRoom('"><b>').spawn_fiber("perform")
    fiber.report_progress("<b>")
    page = Template(
        "{% load agents %}{% autoescape off %}{% agent_progress job %}{% endautoescape %}"
    )

    assert page.render(Context({"job": fiber})) == render(fiber)


@pytest.mark.parametrize(
    ("progress", "value"), [(None, 0), ([1], 0), ({"percent": "half"}, 0), ({"percent": 50}, 1)]
)
def test_progress_of_any_shape_gives_a_bar(db, progress, value):
    fiber = LiveRoom().spawn_fiber("perform")
    fiber.report_progress(progress)

    assert f'value="{value}"' in render(fiber)


def test_a_run_without_an_agent_gets_a_bar_that_stands_still(db):
    assert 'data-agent=""' in render(LiveReview.start())


def test_nothing_gives_no_bar_and_the_wrong_thing_an_error():
    assert render(None).strip() == ""
    with pytest.raises(TypeError, match="takes a run or a fiber, not int"):
        render(7)
