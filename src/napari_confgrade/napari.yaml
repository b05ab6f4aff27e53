name: napari-confgrade
display_name: ConfGrade
categories: ["Image Processing", "Annotation", "Visualization", "IO"]
contributions:
  commands:
    - id: napari-confgrade.read
      title: Open a whole-slide image
      python_name: napari_confgrade.viewer.layers.reader:get_reader
    - id: napari-confgrade.open_as_slide
      title: Open an image as a slide…
      python_name: napari_confgrade.viewer.layers.reader:ask_for_slide
    - id: napari-confgrade.write
      title: Save a slide's report, regions or tiles
      python_name: napari_confgrade.viewer.layers.reader:write_layer
    - id: napari-confgrade.sample
      title: Open a synthetic biopsy
      python_name: napari_confgrade.viewer.layers.reader:sample_slide
    - id: napari-confgrade.workspace
      title: Open the review workspace
      python_name: napari_confgrade.viewer.docks.start:StartDock
    - id: napari-confgrade.grade
      title: Grade a slide
      python_name: napari_confgrade.viewer.docks.grade.dock:GradeDock
    - id: napari-confgrade.worklist
      title: Review a folder of slides
      python_name: napari_confgrade.viewer.docks.worklist:WorklistDock
    - id: napari-confgrade.confidence
      title: See how far a grade can be trusted
      python_name: napari_confgrade.viewer.docks.confidence:ConfidenceDock
    - id: napari-confgrade.thresholds
      title: Tune the thresholds
      python_name: napari_confgrade.viewer.docks.thresholds.dock:ThresholdsDock
    - id: napari-confgrade.train
      title: Train a model
      python_name: napari_confgrade.viewer.docks.train:TrainDock
    - id: napari-confgrade.lab
      title: Adapt a model to my lab, and certify it
      python_name: napari_confgrade.viewer.docks.lab:LabDock
  readers:
    - command: napari-confgrade.read
      # napari goes by these names alone, and asks which reader to use whenever two match. So
      # TIFF, PNG, JPEG and folders are left to "Open an image as a slide", and to the docks.
      filename_patterns:
        ["*.avs", "*.bif", "*.czi", "*.dcm", "*.dicom", "*.mrxs", "*.ndpi", "*.qptiff", "*.scn",
         "*.svs", "*.svslide", "*.vms", "*.vmu", "*.zarr"]
  writers:
    - command: napari-confgrade.write
      display_name: ConfGrade result
      layer_types: ["image"]
      filename_extensions: [".geojson", ".html", ".csv"]
    - command: napari-confgrade.write
      display_name: ConfGrade result
      layer_types: ["shapes"]
      filename_extensions: [".geojson", ".html"]
  sample_data:
    - command: napari-confgrade.sample
      key: synthetic-biopsy
      display_name: Synthetic biopsy (H&E)
  widgets:
    - {command: napari-confgrade.workspace, display_name: Review workspace}
    - {command: napari-confgrade.grade, display_name: Grade}
    - {command: napari-confgrade.worklist, display_name: Worklist}
    - {command: napari-confgrade.confidence, display_name: Confidence}
    - {command: napari-confgrade.thresholds, display_name: Thresholds}
    - {command: napari-confgrade.train, display_name: Train}
    - {command: napari-confgrade.lab, display_name: My lab}
  menus:
    napari/file/io_utilities:
      - command: napari-confgrade.open_as_slide
    napari/layers/classify:
      - command: napari-confgrade.grade
      - command: napari-confgrade.train
      - command: napari-confgrade.lab
    napari/layers/annotate:
      - command: napari-confgrade.workspace
      - command: napari-confgrade.worklist
    napari/layers/measure:
      - command: napari-confgrade.confidence
      - command: napari-confgrade.thresholds
