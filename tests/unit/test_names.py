import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_class_name_stands_for_two_things():
    places = defaultdict(list)
    for file in [*ROOT.glob("kubnode/**/*.py"), *ROOT.glob("training/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(file.relative_to(ROOT)))
    assert "Config" in places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
