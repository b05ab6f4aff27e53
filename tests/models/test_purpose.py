from napari_confgrade.models.folder import open_model
from napari_confgrade.models.purpose import describe_purpose, describe_record
from napari_confgrade.records import changed


def test_a_model_says_what_it_is_for_and_admits_what_it_does_not_know():
    info = open_model("demo").info
    named = changed(info, training={"organ": "cervix", "stain": "H&E"})
    grades = "Grades: benign, low-grade, high-grade, carcinoma."
    assert describe_purpose(named) == f"For cervix, H&E. {grades}"
    assert describe_purpose(changed(info, training={})).startswith("For an organ that it does not")
    assert named.id == info.id


def test_its_record_is_counted_from_its_validation_slides():
    model = open_model("demo")
    cohort = model.validation()
    right = sum(cohort.outputs.risks.argmin(axis=1) == cohort.truth)
    assert describe_record(model).startswith(f"Right on {right / 120:.0%} of 120 slides from its")
