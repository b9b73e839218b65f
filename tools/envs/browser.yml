# The browser in which the tests open the web page.
channels: [conda-forge]
dependencies:
  - firefox
  - geckodriver
