"""`enqueue`: one message, or a file of them that is checked whole before any is sent."""

import argparse
import difflib
import io
import json
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from supervisor.commands.records import read_records
from supervisor.commands.terminal import Progress, add_json_flag, answer, say
from supervisor.reports.targets import address_of, options_of
from workers.broker.enqueue.batches import add_batch
from workers.broker.enqueue.spool import spooled
from workers.broker.keys import keys_of
from workers.broker.producer import Producer
from workers.core.codec import Codec, check_size
from workers.core.envelope import NO_METADATA
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.text import counted
from workers.declarations import registry
from workers.declarations.options import FleetSettings
from workers.features.options import to_metadata

_DESCRIPTION = """\
Put messages on a queue. Where the app is known, they are checked against the queue's type.

  python -m supervisor enqueue orders '{"id": 1}'
  python -m supervisor enqueue shop '{"task": "ship", "args": {"order": 1}}'
  python -m supervisor enqueue orders --file orders.jsonl
  export-orders | python -m supervisor enqueue orders --file -

A file holds JSON Lines or one JSON array, in UTF-8, UTF-16 or UTF-32. A record may span lines, and
is stored as it is written. For a queue of str or bytes, a JSON string is stored without its quotes,
and an argument that is not JSON as it is.

If any record is bad, none is enqueued. Checked records wait in a file under TMPDIR. Sending is not
atomic: if it is cut short, the command says at which line, and up to 1,000 more may be stored."""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "enqueue", help="put a message, or a file of them, on a queue", description=_DESCRIPTION
    )
    parser.add_argument("key", metavar="KEY", help="the queue")
    parser.add_argument("message", metavar="JSON", nargs="?", help="one message")
    parser.add_argument("--file", metavar="FILE", help="many messages; - is standard input")
    parser.add_argument("--lines", action="store_true", help="a lone array is one message")
    parser.add_argument(
        "--id", metavar="ID", help="the id of the one message, which is stored once"
    )
    add_json_flag(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace, settings: FleetSettings) -> int:
    if (args.message is None) == (args.file is None):
        raise ConfigurationError("give either one message as JSON, or --file FILE (- for a pipe)")
    if args.id is not None and args.file is not None:
        raise ConfigurationError("--id is for one message: leave it out with --file")
    try:
        metadata = to_metadata({"id": args.id})
    except ValueError as error:
        raise ConfigurationError(str(error).replace("id=", "--id")) from None
    payloads = _Payloads(settings, args.key)
    producer = Producer(address_of(settings, args.key), keys_of(args.key))
    if args.file is None:
        message_id = producer.add(metadata.around(payloads.of_argument(args.message)))
        answer(args, {"queue": args.key, "enqueued": 1, "id": message_id}, message_id)
    else:
        count = _enqueue_file(producer, payloads, args.file, lines=args.lines)
        text = f"enqueued {counted(count, 'message')} on {args.key}"
        answer(args, {"queue": args.key, "enqueued": count}, text)
    return 0


class _Payloads:
    """Checks records as a worker would, and keeps them as they were written."""

    def __init__(self, settings: FleetSettings, key: str) -> None:
        queues = registry.queues()
        if queues and key not in queues:
            (nearest,) = difflib.get_close_matches(key, queues, n=1, cutoff=0)
            say(f"warning: the app declares no queue {key!r}: did you mean {nearest!r}?")
        self._codec: Codec[Any] = queues[key].codec if key in queues else Codec(Any)
        self._limit = options_of(settings, key).max_payload_size

    def of_file(self, file: io.BufferedReader, *, lines: bool) -> Iterator[tuple[int, bytes]]:
        for line, text in read_records(file, self._limit, lines=lines):
            try:
                yield line, self._checked(self._payload(text))
            except InvalidMessageError as error:
                raise InvalidMessageError(f"line {line}: {error}") from None

    def of_argument(self, text: str) -> bytes:
        if not self._codec.is_json:
            if text.startswith('"'):
                with suppress(json.JSONDecodeError):
                    return self._checked(self._payload(text))
            return self._checked(os.fsencode(text))
        try:
            file: Any = io.BufferedReader(io.BytesIO(os.fsencode(text)))
            found = [each for _, each in self.of_file(file, lines=True)]
        except InvalidMessageError as error:
            raise InvalidMessageError(str(error).removeprefix("line 1: ")) from None
        if len(found) != 1:
            raise InvalidMessageError("""give one JSON value, such as '{"id": 1}', or use --file""")
        return found[0]

    def _payload(self, text: str) -> bytes:
        is_quoted_text = not self._codec.is_json and text.startswith('"')
        return (json.loads(text) if is_quoted_text else text).encode(errors="surrogatepass")

    def _checked(self, payload: bytes) -> bytes:
        check_size(payload, self._limit)
        try:
            self._codec.decode(payload)
        except InvalidMessageError:
            raise
        except Exception as error:
            raise InvalidMessageError(f"the type's validator raised {error!r}") from None
        return payload


def _enqueue_file(producer: Producer, payloads: _Payloads, path: str, *, lines: bool) -> int:
    producer.length()  # a server that is down should not cost the reading of a large file
    name = "standard input" if path == "-" else path
    line_numbers = array("Q")

    def checked() -> Iterator[bytes]:
        try:
            with _opened(path) as file, Progress("records checked: {:,}") as progress:
                for line, payload in payloads.of_file(file, lines=lines):
                    line_numbers.append(line)
                    progress.update(len(line_numbers))
                    yield payload
        except InvalidMessageError as error:
            raise InvalidMessageError(f"{name}, {error}\nNothing was enqueued.") from None
        except OSError as error:
            raise ConfigurationError(f"cannot take in {name}: {error.strerror}") from None

    # What was checked is what is sent, even from a pipe or from a file that is still growing.
    with spooled(checked()) as (total, batches):
        _send(producer, batches, line_numbers)
    return total


def _opened(path: str) -> io.BufferedReader:
    return open(0, "rb", closefd=False) if path == "-" else open(path, "rb")


def _send(producer: Producer, batches: Iterable[list[bytes]], line_numbers: Sequence[int]) -> None:
    sent, total = 0, len(line_numbers)
    with Progress(f"enqueued {{:,}} of {total:,}") as progress:
        for batch in batches:
            try:
                list(add_batch([(producer, NO_METADATA.around(each)) for each in batch]))
            except BaseException:
                progress.clear()
                say(
                    f"stopped at line {line_numbers[sent]}: the first {sent:,} of {total:,} "
                    f"records are enqueued, and some of the next {len(batch):,} may be"
                )
                raise
            sent += len(batch)
            progress.update(sent)
