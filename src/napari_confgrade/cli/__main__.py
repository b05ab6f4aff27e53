from napari_confgrade.cli import main

main()
