"""Which answer belongs to which question: settled beyond doubt, or refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mirage_shared.errors import MirageError, log
from mirage_shared.questions.benchmarks import benchmark_of
from mirage_shared.questions.reading import splits_in
from mirage_shared.questions.records import excerpt
from mirage_shared.questions.rows import Data, Question
from stage2_decode.answers.keys import keys
from stage2_decode.answers.matching import Match, matches
from stage2_decode.answers.reading import Answer, AnswerFile, read_answers
from stage2_decode.answers.rules import Reading, Rule, find_rule, strict
from stage2_decode.plan.request import user_path

_MANY = 0.25  # of the rows. RePOPE corrects fewer labels than this, and a wrong join about half.


@dataclass(frozen=True)
class Answered:
    data: Data
    answers: list[Reading | None]  # one for each question; None where the file has none
    model: str | None


def join_answers(file: str | Path, data: Sequence[Data], rule: str = "strict") -> list[Answered]:
    """Each data with the file's answers to its questions, read by `rule`."""
    read, source = find_rule(rule), read_answers(user_path(file))
    found = _match_all(source, data)
    _check_questions(source, data, found)
    joined = []
    for one in data:
        pairs = found[one.name].pairs if one.name in found else {}
        if one.name in found and found[one.name].by == "unchecked id":
            _check_labels(source.path, one, pairs)
        _warn(source.path, one, found.get(one.name))
        _warn_of_unclear(source.path, one, pairs, read)
        readings = [
            read(pairs[row].response, question) if row in pairs else None
            for row, question in enumerate(one.questions)
        ]
        joined.append(Answered(one, readings, source.model))
    return joined


def _is_amber(data: Data) -> bool:
    return benchmark_of(question.category for question in data.questions) == "amber"


def _of_its_split(answers: list[Answer], data: Data) -> list[Answer]:
    """Leaves out the answers that say they belong to another of POPE's splits."""
    splits = splits_in(data.questions[0].category) or splits_in(data.name.replace("_", "-").split("-")[-1])
    others = {
        category
        for category in {answer.category for answer in answers}
        if splits and (named := splits_in(category)) and not set(named) & set(splits)
    }
    return [answer for answer in answers if answer.category not in others]


def _is_whole(match: Match, data: Data, offered: int) -> bool:
    """Whether the data is answered so fully that spare answers cast no doubt on the match."""
    if match.by == "unchecked id" and len(match.used) < offered and not _is_amber(data):
        return False  # AMBER's ids are fixed, and its answer files may hold its generative task too
    return len(match.pairs) == len(data.questions)


def _match_all(source: AnswerFile, data: Sequence[Data]) -> dict[str, Match]:
    """First the data that are answered whole. A partial match must then explain every answer left."""
    found: dict[str, Match] = {}
    for one in data:
        offered = _of_its_split(source.answers, one)
        for match in matches(source.path, one.questions, offered):
            if _is_whole(match, one, len(offered)):
                found[one.name] = match
                break
    used = {answer for match in found.values() for answer in match.used}
    spare = [answer for answer in source.answers if answer not in used]
    claimed: dict[Answer, str] = {}
    for one in data:
        offered = [] if one.name in found else _of_its_split(spare, one)
        for match in matches(source.path, one.questions, offered):
            if len(match.used) == len(offered):
                for answer in offered:
                    if claimed.setdefault(answer, one.name) != one.name and not splits_in(answer.category):
                        raise _fits_both(source.path, claimed[answer], one.name)
                found[one.name] = match
                break
    if spare := [answer for answer in spare if answer not in claimed]:
        if unanswered := [one for one in data if one.name not in found]:
            raise _refusal(source.path, unanswered[0], spare)
        names = ", ".join(one.name for one in data)
        log.warning(f"{source.path}: left out {len(spare):,} answers to questions that are not in {names}.")
    return found


def _fits_both(file: Path, first: str, second: str) -> MirageError:
    return MirageError(f"The answers in {file} fit both {first} and {second}. Give --data only their own.")


def _check_questions(source: AnswerFile, data: Sequence[Data], found: dict[str, Match]) -> None:
    """One answer serves one question, and a file of labels is not a model that is always right."""
    served: dict[Answer, tuple[str, Question]] = {}
    for one in data:
        for row, answer in found[one.name].pairs.items() if one.name in found else ():
            question = one.questions[row]
            name, first = served.setdefault(answer, (one.name, question))
            if (first.image, first.text) != (question.image, question.text):
                raise _fits_both(source.path, name, one.name)
    if source.may_be_labels and all(a.response.strip().lower() == q.label for a, (_, q) in served.items()):
        log.warning(
            f"{source.path}: every `answer` equals its label. If that column holds the labels, "
            "put the model's responses in one named `response`."
        )


def _check_labels(file: Path, data: Data, pairs: dict[int, Answer]) -> None:
    """With no question texts, the file's own labels are the only check on its ids."""
    wrong = [answer for row, answer in pairs.items() if answer.label not in (None, data.questions[row].label)]
    if len(wrong) > _MANY * len(pairs):
        raise MirageError(
            f"{file}, {wrong[0].place}: joined by id, its label is not that of {data.name}, as in "
            f"{len(wrong):,} of {len(pairs):,} rows. Give --data the question file that was answered."
        )


def _warn_of_unclear(file: Path, data: Data, pairs: dict[int, Answer], read: Rule) -> None:
    """The lenient rules turn anything into yes or no, a wrong column or a stray `<|im_end|>` included."""
    unclear = []
    for row, answer in pairs.items():
        plainly = strict(answer.response, data.questions[row])
        if plainly == "other" or plainly != read(answer.response, data.questions[row]):
            unclear.append((answer, read(answer.response, data.questions[row])))
    if len(unclear) > _MANY * len(pairs):
        answer, reading = unclear[0]
        log.warning(
            f"{file}: {len(unclear):,} of {len(pairs):,} responses are not read as a plain yes or no. "
            f"In {answer.place}, {excerpt(answer.response)} counts as {reading}. Check the column and --rule."
        )


def _warn(file: Path, data: Data, match: Match | None) -> None:
    answered, total = len(match.pairs) if match else 0, len(data.questions)
    if answered < total:
        log.warning(f"{file} is partial: it answers {answered:,} of the {total:,} questions of {data.name}.")
    if match and match.by == "order":
        log.warning(f"{file}: joined to {data.name} by order, since the questions agree row for row.")
    if match and match.by == "unchecked id" and not _is_amber(data):
        log.warning(
            f"{file} has no question texts, so its ids are taken on trust to be those of {data.name}."
        )


def _refusal(file: Path, data: Data, answers: list[Answer]) -> MirageError:
    """Names the first answer that does not fit, and why."""
    mend = "Give --data the question file that was answered: copies of POPE differ in their rows and ids."
    asked, given = keys(data.questions, answers)
    by_id = dict(zip((key.id for key in asked), data.questions, strict=True))
    known, contents = set(asked), {key[1:] for key in asked}
    for answer, key in zip(answers, given, strict=True):
        if key in known or (not key.id and key[1:] in contents):
            continue
        said = _describe(answer.prompt, answer.image)
        if key.id and (question := by_id.get(key.id)):
            meant = _describe(question.text, question.image)
            cause = f"id {key.id} answers {said}, but in {data.name} it is {meant}"
        else:
            cause = f"{data.name} has no " + (f"id {excerpt(key.id)}" if key.id else f"question {said}")
        return MirageError(f"{file}, {answer.place}: {cause}. {mend}")
    if not _of_its_split(answers, data):
        return MirageError(
            f"{file} answers the split {excerpt(answers[0].category)}, not {data.name}. {mend}"
        )
    return MirageError(
        f"{file} does not say which question of {data.name} each answer belongs to: several fit. "
        "Give every answer its question_id, once, or its question and its image."
    )


def _describe(text: str, image: str) -> str:
    return " ".join(filter(None, [text and excerpt(text), image and f"on {excerpt(image)}"])) or "no question"
