name: napari-confgrade
display_name: ConfGrade
contributions: {}
