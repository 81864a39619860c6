package admin

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// maxHolders bounds the rows of a reply, so that it is readable however many conns there are.
const maxHolders = 100

func (m subject) holdersCommand() Command {
	return Command{Prefix: "holders", Help: "list what takes the messenger's room, the largest first", Run: m.holders}
}

func (m subject) holders(ctx context.Context, _ Args) (any, error) {
	all, err := m.Holders(ctx)
	if err != nil {
		return nil, err
	}
	shown := min(len(all), maxHolders)
	var rest msgr.Throttle
	for _, holder := range all[shown:] {
		rest.Bytes += holder.Bytes
		rest.Messages += holder.Messages
	}
	return struct {
		Holders []msgr.Holder `json:"holders"`
		More    int           `json:"more_holders"`
		Rest    msgr.Throttle `json:"more_held"`
	}{listed(all[:shown]), len(all) - shown, rest}, nil
}
