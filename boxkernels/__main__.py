from boxkernels.cli import main

raise SystemExit(main())
