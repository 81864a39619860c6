package grpcmsgr

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
)

// RegisterWith is for old generated code whose register function takes a *grpc.Server, as
// ByteStream's does. The services that register gives to that become those of s.
//
//	server.RegisterWith(func(old *grpc.Server) { bytestream.RegisterByteStreamServer(old, store) })
//
// It panics if a unary method passes over its interceptor, which no generated one does.
func (s *Server) RegisterWith(register func(*grpc.Server)) {
	a := newAdopter()
	defer a.old.Stop()
	register(a.old)
	for name, info := range a.old.GetServiceInfo() {
		a.desc = &grpc.ServiceDesc{ServiceName: name, HandlerType: (*any)(nil), Metadata: info.Metadata}
		for _, method := range info.Methods {
			a.adopt(method)
		}
		s.RegisterService(a.desc, a.service)
	}
}

// An adopter gets a service's handlers out of a grpc.Server, which shows them only to interceptors.
// So it makes up a request for each method, and its interceptors keep the handler and do not call it.
type adopter struct {
	old *grpc.Server
	// These describe the service so far, and the method that is being asked for.
	desc    *grpc.ServiceDesc
	service any
	method  grpc.MethodInfo
}

func newAdopter() *adopter {
	a := new(adopter)
	a.old = grpc.NewServer(grpc.UnaryInterceptor(a.keepUnary), grpc.StreamInterceptor(a.keepStream), grpc.ForceServerCodecV2(emptyCodec{}))
	return a
}

func (a *adopter) adopt(method grpc.MethodInfo) {
	const emptyMessage = "\x00\x00\x00\x00\x00"
	a.method = method
	path, before := "/"+a.desc.ServiceName+"/"+method.Name, len(a.desc.Methods)+len(a.desc.Streams)
	a.old.ServeHTTP(noResponse{}, &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: path}, ProtoMajor: 2,
		Header: http.Header{"Content-Type": {"application/grpc"}}, Body: io.NopCloser(strings.NewReader(emptyMessage)),
	})
	if len(a.desc.Methods)+len(a.desc.Streams) == before {
		panic(fmt.Sprintf("grpcmsgr: the handler of %s does not call its interceptor: use RegisterService", path))
	}
}

func (a *adopter) keepUnary(_ context.Context, sample any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	requestType := reflect.TypeOf(sample).Elem()
	a.service = info.Server
	a.desc.Methods = append(a.desc.Methods, grpc.MethodDesc{
		MethodName: a.method.Name,
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			request := reflect.New(requestType).Interface()
			if err := decode(request); err != nil {
				return nil, err
			}
			if intercept == nil {
				return handler(ctx, request)
			}
			return intercept(ctx, request, new(*info), handler)
		},
	})
	return nil, nil
}

func (a *adopter) keepStream(service any, _ grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	a.service = service
	a.desc.Streams = append(a.desc.Streams, grpc.StreamDesc{
		StreamName: a.method.Name, ClientStreams: a.method.IsClientStream, ServerStreams: a.method.IsServerStream, Handler: handler,
	})
	return nil
}

type emptyCodec struct{}

func (emptyCodec) Name() string                         { return "proto" }
func (emptyCodec) Marshal(any) (mem.BufferSlice, error) { return nil, nil }
func (emptyCodec) Unmarshal(mem.BufferSlice, any) error { return nil }

type noResponse struct{}

func (noResponse) Header() http.Header         { return http.Header{} }
func (noResponse) Write(p []byte) (int, error) { return len(p), nil }
func (noResponse) WriteHeader(int)             {}
func (noResponse) Flush()                      {}
