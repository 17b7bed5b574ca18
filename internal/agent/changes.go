package agent

import "github.com/hutch-sandbox/hutch/internal/wire"

var changeCalls = map[wire.Op]handler{}
