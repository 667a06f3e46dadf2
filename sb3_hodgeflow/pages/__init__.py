"""Self-contained HTML pages. Templates in this folder extend ``base.html``, and every value is escaped."""

import base64
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure


def render_page(template: str, **context: Any) -> str:
    """Fill in a template. Its ``data_uri`` filter turns a Matplotlib figure into the ``src`` of an image."""
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["data_uri"] = _data_uri
    return environment.get_template(template).render(**context)


def plot_text(text: object) -> str:
    """Escape a user's text for a figure, where Matplotlib would read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def _data_uri(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode("ascii")
