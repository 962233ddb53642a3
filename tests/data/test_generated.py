from boxkernels.data import generate_films


def test_missing_tags_changes_only_the_tags():
    partial, complete = generate_films(50), generate_films(50, missing_tags=0)
    assert partial.interactions.equals(complete.interactions)
    assert len(partial.attributes.merge(complete.attributes)) == len(partial.attributes)
    assert 0.7 < len(partial.attributes) / len(complete.attributes) < 0.9
    assert complete.items["item"].nunique() == complete.attributes["item"].nunique() == 420
    assert not partial.interactions.duplicated().any()
