from boxkernels_cli import main

raise SystemExit(main())
