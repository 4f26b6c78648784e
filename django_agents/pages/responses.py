from django.template.response import TemplateResponse


class AnyTextResponse(TemplateResponse):
    """A workflow's own form may print a lone surrogate, which UTF-8 cannot carry."""

    @property
    def rendered_content(self) -> str:
        return super().rendered_content.encode(errors="backslashreplace").decode()
