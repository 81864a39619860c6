package results

import "github.com/asyncmsgr/asyncmsgr/internal/bench"

// Features are the options whose cost the suite "features" shows.
var Features = []bench.Option{
	bench.OptionSecure, bench.OptionStream, bench.OptionNetconn, bench.OptionMultipath, bench.OptionLossless, bench.OptionWRLog,
}

// RivalFor returns what to set beside k to see the cost of one of its features: the
// standard library's way to do the same, or else k without the feature.
func (k Key) RivalFor(feature bench.Option) Key {
	k.Options = k.Options.Without(feature)
	switch feature {
	case bench.OptionStream, bench.OptionNetconn:
		return NetConn.At(k.Cell).With(k.Options.Conditions().List()...)
	case bench.OptionSecure:
		return TLS.At(k.Cell).With(k.Options.Conditions().List()...)
	default:
		return k
	}
}
