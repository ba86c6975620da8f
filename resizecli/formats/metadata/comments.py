"""Comments as JPEG, GIF and PNM store them: any number of them, in no stated encoding."""

from collections.abc import Iterable


def comment_text(comments: Iterable[bytes]) -> dict[str, str]:
    """The comments as `Metadata.text`, a line for each."""
    joined = b"\n".join(comment.rstrip(b"\0") for comment in comments)
    try:
        return {"Comment": joined.decode()} if joined else {}
    except UnicodeDecodeError:
        return {"Comment": joined.decode("latin-1")}
