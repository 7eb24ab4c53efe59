"""The database work of a collection's requests, counted in SQLite instructions, does not grow with the other rows."""

import numpy as np
import pytest
from sqlalchemy import event

from facespace.app.gallery.options import EnrolQuery, FacesQuery, KeyRequest, PeopleQuery
from facespace.app.gallery.pagination import PageQuery
from facespace.app.gallery.service import GalleryService
from facespace.app.gallery.startup import StartupModel
from facespace.app.library.options import IdentifyOptions
from facespace.app.storage.database import Database
from facespace.app.storage.scope import Access
from testbed.synthetic_collections import add_collections


@pytest.mark.slow
@pytest.mark.parametrize("database_url", [None])
def test_requests_cost_the_same_beside_1000_collections(settings, make_image, model, request):
    database = Database.from_settings(settings)
    request.addfinalizer(database.close)
    service = GalleryService(settings, database, StartupModel.from_settings(settings))
    service.model_cache.refresh()
    rng = np.random.default_rng(0)
    add_collections(database, model.matcher, ["acme"], 100, rng)
    key = service.create_key("acme", KeyRequest(role="admin")).key
    service.template_cache.refresh()

    def count_instructions(seed, *, is_listing):
        steps = []

        def install_counter(connection, *arguments):
            connection.set_progress_handler(lambda: steps.append(1), 1)

        event.listen(database._engine, "checkout", install_counter)
        gallery = service.with_access(Access(key=service.authenticate_key(key)))
        if is_listing:
            gallery.list_people(PeopleQuery())
            gallery.list_faces(FacesQuery())
            gallery.list_jobs(PageQuery())
        else:
            gallery.enrol_faces(make_image(seed), EnrolQuery(person="Ann"))
            result = gallery.identify_faces(make_image(seed), IdentifyOptions(), include_candidates=True)
            assert result.faces[0].person == "Ann"
            assert gallery.list_faces(FacesQuery(person="Ann", limit=1)).items
            assert gallery.list_faces(FacesQuery(unnamed=True)).total == 0
        event.remove(database._engine, "checkout", install_counter)
        return len(steps)

    # The margin covers the faces that this test enrols. A scan of 2,000 rows would take over 6,000 instructions.
    max_counts = [count_instructions(0, is_listing=is_listing) + 200 for is_listing in (False, True)]
    add_collections(database, model.matcher, [f"c{index}" for index in range(1000)], 2, rng)
    assert count_instructions(2, is_listing=False) <= max_counts[0]
    assert count_instructions(2, is_listing=True) <= max_counts[1]
    assert service.template_cache.get_current_index(Access("acme"))[1]._row_count == 102
    add_collections(database, model.matcher, ["acme"], 2000, rng)
    service.template_cache.refresh()
    assert count_instructions(4, is_listing=False) <= max_counts[0]
