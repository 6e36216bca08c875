import pytest

from kubnode.admin.accessions import read_accessions
from kubnode.admin.jobs import ActionError


@pytest.mark.parametrize(
    "text",
    [
        "0012\nA-7\n1234567",
        "\ufeffAccession Number\r\n'0012\r\n\r\n A-7 \r\n1234567.0\r\n0012\r\n",
        'May KUBs;;\nName;Acc. no.;Date\n"Doe; J";"=""0012""";1.5.26\nRoe;A-7;\nPoe;1 234 567;\nTotal;3;\n',
        'MRN,AccessionNumber\n1,0012\n2,A-7\n3,N/A\n4,"1,234,567"\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text):
    assert read_accessions(text.encode(), "list.csv") == ["0012", "A-7", "1234567"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Accession\n12\n1.23457E+11", "line 3: the spreadsheet has rounded"),
        (b"A1\nA*", "line 2 is not an accession number"),
        (b"Doe,12\nRoe,13", 'no line has a heading "accession"'),
        (b"Accession\n", "has no accession number"),
        (b"PK\3\4\0\0", "not a CSV file"),
    ],
)
def test_a_list_that_could_name_the_wrong_studies_is_refused(content, cause):
    with pytest.raises(ActionError, match=cause):
        read_accessions(content, "list.csv")
