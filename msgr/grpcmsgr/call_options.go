package grpcmsgr

import (
	"reflect"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// Priority is a call option that sets the priority of an RPC's messages, both ways, and of
// its place among those that wait for a handler.
func Priority(priority msgr.Priority) grpc.CallOption { return priorityOption{priority: priority} }

type priorityOption struct {
	grpc.EmptyCallOption
	priority msgr.Priority
}

// Among is a call option that keeps an RPC to these members of its client's set, such as the replicas of its object.
func Among(ids ...string) grpc.CallOption { return amongOption{ids: append([]string{}, ids...)} }

type amongOption struct {
	grpc.EmptyCallOption
	ids []string
}

// callSettings are what an RPC's options come to.
type callSettings struct {
	encoder encoder
	// codecName tells the server which codec to use. Empty means protobuf.
	codecName    string
	priority     msgr.Priority
	waitForReady bool
	credentials  callCredentials
	// among is nil unless the call has that option.
	among []string
	// authority is the name by which to call the server, if not its address.
	authority string
	// wantsOutcome says that there are options to fill in or call when the RPC ends.
	wantsOutcome bool
}

func (s *callSettings) needsPeer() bool {
	return s.wantsOutcome || s.authority != "" || !s.credentials.isEmpty()
}

func isOutcomeOption(option grpc.CallOption) bool {
	switch option.(type) {
	case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		return true
	}
	return false
}

// authorityOf reads grpc.CallAuthority's option, whose type the oldest grpc-go does not have.
func authorityOf(option grpc.CallOption) (authority string, is bool) {
	t := reflect.TypeOf(option)
	if t == nil || t.Name() != "AuthorityOverrideCallOption" || t.PkgPath() != "google.golang.org/grpc" {
		return "", false
	}
	return reflect.ValueOf(option).FieldByName("Authority").String(), true
}

// apply passes over the options that it does not know, since interceptors have their own.
func (s *callSettings) apply(options []grpc.CallOption) error {
	var forced codec
	s.wantsOutcome = slices.ContainsFunc(options, isOutcomeOption)
	for _, option := range options {
		switch o := option.(type) {
		case grpc.FailFastCallOption:
			s.waitForReady = !o.FailFast
		case grpc.MaxRecvMsgSizeCallOption:
			s.encoder.maxReceive = o.MaxRecvMsgSize
		case grpc.MaxSendMsgSizeCallOption:
			s.encoder.maxSend = o.MaxSendMsgSize
		case grpc.PerRPCCredsCallOption:
			s.credentials.ofCall = o.Creds
		case grpc.ContentSubtypeCallOption:
			s.codecName = o.ContentSubtype
		case grpc.ForceCodecCallOption:
			forced = newCodec(oldCodec{o.Codec})
		case grpc.ForceCodecV2CallOption:
			forced = newCodec(o.CodecV2)
		case grpc.CustomCodecCallOption:
			return status.Error(codes.Internal, "grpcmsgr: grpc.CallCustomCodec is not supported: use grpc.ForceCodec")
		case priorityOption:
			s.priority = o.priority
		case amongOption:
			s.among = o.ids
		default:
			if authority, is := authorityOf(option); is {
				s.authority = authority
			}
		}
	}
	if forced.CodecV2 == nil && s.codecName == "" {
		return nil
	}
	return s.chooseCodec(forced)
}

func (s *callSettings) chooseCodec(forced codec) error {
	if forced.CodecV2 != nil {
		s.encoder.codec = forced
		if s.codecName == "" {
			s.codecName = strings.ToLower(forced.Name())
		}
	} else {
		named, found := registeredCodec(s.codecName)
		if !found {
			return status.Errorf(codes.Internal, "grpcmsgr: no codec is registered for the content-subtype %q", s.codecName)
		}
		s.encoder.codec = named
	}
	if s.codecName == grpcproto.Name {
		s.codecName = ""
	}
	return nil
}
