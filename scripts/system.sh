#!/bin/sh
# Installs what Qt, OpenGL and a virtual screen need on Linux; or, without root, says how.
set -eu
[ "$(uname)" = Linux ] || exit 0

has() { command -v "$1" >/dev/null; }

missing=
if has apt-get; then
    install="apt-get update && apt-get install --yes --no-install-recommends"
    # Newer releases add t64 to some libraries' names.
    present() { dpkg-query -W -f '${Status}\n' "$1" "$1t64" 2>/dev/null | grep -q ' installed$'; }
    packages="xvfb xauth libgl1 libegl1 libgl1-mesa-dri libglx-mesa0 libglib2.0-0 libfontconfig1
        libdbus-1-3 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1
        libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0 fonts-dejavu-core"
    "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || packages="$packages python3-venv"
elif has dnf; then
    install="dnf install --assumeyes"
    present() { rpm --query --whatprovides "$1" >/dev/null; }
    packages="xorg-x11-server-Xvfb xorg-x11-xauth mesa-libGL mesa-libEGL mesa-dri-drivers glib2
        fontconfig dbus-libs libxkbcommon-x11 xcb-util-cursor xcb-util-wm xcb-util-keysyms
        dejavu-sans-fonts"
else
    has xvfb-run || echo "Install Xvfb, Mesa and the libraries of Qt's xcb plugin if napari fails." >&2
    exit 0
fi

for package in $packages; do
    present "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    DEBIAN_FRONTEND=noninteractive sh -c "$install$missing"
else
    printf 'napari needs some system packages. Run this, then try again:\n\n    %s\n\n' \
        "sudo sh -c '$install$missing'" >&2
    exit 1
fi
