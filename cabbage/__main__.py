from cabbage.cli.main import main

raise SystemExit(main())
