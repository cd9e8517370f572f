from fedquorum.cli.main import main

raise SystemExit(main())
