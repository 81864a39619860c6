package grpcmsgr

import (
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// An RPC is one of the messenger's calls or streams, which brings its deadline and its
// cancel with it. Each message has its encoded value in Data. The first also has the
// method's name in Front, the codec's in Middle unless that is protobuf, and the
// client's metadata.
//
//	client                              server
//	typeCall          ──→
//	                  ←──  the reply or error, with the header and the trailer
//
//	typeOpen          ──→
//	typeValue ...     ←─→  typeValue ...    The server's first has the header, unless
//	                  ←──  typeHeader       that was sent ahead of it.
//	                  ←──  an empty reply or an error, with the trailer
const (
	typeCall msgr.MessageType = 0xff00 + iota
	typeOpen
	// typeOpenWithValue also carries the client's only value, which saves a round trip.
	typeOpenWithValue
	typeValue
	typeHeader
)

// A header and a trailer may share one message's metadata, so each key says whose it is.
const (
	headerPrefix  = "h:"
	trailerPrefix = "t:"
)

// packMetadata returns nil if there is nothing to send.
func packMetadata(header, trailer metadata.MD) msgr.Metadata {
	if len(header)+len(trailer) == 0 {
		return nil
	}
	packed := make(msgr.Metadata, len(header)+len(trailer))
	add := func(prefix string, md metadata.MD) {
		for key, values := range md {
			key = prefix + strings.ToLower(key)
			packed[key] = append(packed[key], values...)
		}
	}
	add(headerPrefix, header)
	add(trailerPrefix, trailer)
	return packed
}

// unpackMetadata returns the header or the trailer, by its prefix.
func unpackMetadata(packed msgr.Metadata, prefix string) metadata.MD {
	md := metadata.MD{}
	for key, values := range packed {
		if key, ok := strings.CutPrefix(key, prefix); ok {
			md[key] = values
		}
	}
	return md
}
