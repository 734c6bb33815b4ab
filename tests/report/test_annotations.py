from reconciler.report.annotations import github_annotations
from reconciler.spec.desired import Problem


def test_a_problem_points_at_its_line():
    problems = [Problem("a.yml", 7, "error", "syntax", "no: good"), Problem("b.yml", 0, "warning", "skipped", "why")]
    assert github_annotations(problems).splitlines() == [
        "::error file=a.yml,line=7,title=syntax::no: good",
        "::warning file=b.yml,line=1,title=skipped::why",
    ]


def test_users_text_cannot_add_a_property_or_a_command():
    problem = Problem("a,line=9::%0A.yml", 1, "error", "syntax", "100%\r\n::add-mask::x\x1b")
    expected = "::error file=a%2Cline=9%3A%3A%250A.yml,line=1,title=syntax::100%25%0A::add-mask::x\\x1b\n"
    assert github_annotations([problem]) == expected
