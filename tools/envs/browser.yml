# The browser in which the tests open the web page.
channels: [conda-forge]
dependencies:
  - firefox
  - geckodriver
  # Its package does not ask for the libraries that it loads.
  - gtk3
  - nss
  - alsa-lib
  - dbus
  - xorg-libxtst
  - fonts-conda-forge
