from ._app.command import main

main()
