"""The page of the site's figures."""

from kubnode.admin.reviews.queues import next_cases
from kubnode.config import Config
from kubnode.store.tables import ReviewQueue
from tests.support.cases import review
from tests.support.console import console, study


def test_the_page_gives_each_stations_figures_and_counts_what_was_not_analysed(tmp_path):
    with console(tmp_path) as node:
        node.edit("[node]", "[review]\nsample_share = 1\n\n[node]")
        assert "No case of the random sample has been reviewed" in node.web.read("/figures")
        node.analysed(study(StationName="<b>ED</b>"))
        node.analysed(study(StationName="WARD"))
        node.analysed(study(sop_class="1.2.840.10008.5.1.4.1.1.1.1.1"))  # for processing, so skipped
        for case in next_cases(node.store, Config(), "ann", ReviewQueue.SAMPLE):
            review(node.store, case, "ann", "stone" if case.station == "WARD" else "bone")
        words = node.web.read("/figures")
        assert "2 images 2 patients 1.00 (no interval) 1 of 1 stone 0.50 (0.00 to 1.00) 1 of 2 marks" in words
        assert "<b>ED</b> 1 image 1 patient No stone yet 0.00 (no interval) 0 of 1 mark" in words
        assert "Too few to say" in words
        assert "1 abdominal film, skipped or failed" in words
        assert node.web.get("/figures?model=other").status_code == 404
