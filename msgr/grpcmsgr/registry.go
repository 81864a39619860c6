package grpcmsgr

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
)

// A method has one of two kinds of handler.
type method struct {
	grpc.StreamServerInfo
	service any
	unary   func(service any, ctx context.Context, decode func(any) error, i grpc.UnaryServerInterceptor) (any, error)
	stream  grpc.StreamHandler
}

type service struct {
	desc           *grpc.ServiceDesc
	implementation any
	info           grpc.ServiceInfo
}

// A registry holds a server's services. Finding a method takes no lock.
type registry struct {
	mu       sync.Mutex
	services map[string]service
	// twins have each service too.
	twins []*grpc.Server
	// methods is by "/service/method". Each change replaces it whole.
	methods atomic.Pointer[map[string]*method]
}

func (r *registry) add(desc *grpc.ServiceDesc, implementation any) {
	if implementation != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(implementation).Implements(want) {
			panic(fmt.Sprintf("grpcmsgr: %T does not implement %v", implementation, want))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, taken := r.services[desc.ServiceName]; taken {
		panic(fmt.Sprintf("grpcmsgr: the service %s is registered already", desc.ServiceName))
	}
	methods := map[string]*method{}
	if r.services == nil {
		r.services = map[string]service{}
	} else {
		methods = maps.Clone(*r.methods.Load())
	}

	info := grpc.ServiceInfo{Metadata: desc.Metadata}
	add := func(about grpc.MethodInfo, m *method) {
		m.FullMethod = "/" + desc.ServiceName + "/" + about.Name
		m.IsClientStream, m.IsServerStream, m.service = about.IsClientStream, about.IsServerStream, implementation
		methods[m.FullMethod] = m
		info.Methods = append(info.Methods, about)
	}
	for _, m := range desc.Methods {
		add(grpc.MethodInfo{Name: m.MethodName}, &method{unary: m.Handler})
	}
	for _, s := range desc.Streams {
		add(grpc.MethodInfo{Name: s.StreamName, IsClientStream: s.ClientStreams, IsServerStream: s.ServerStreams}, &method{stream: s.Handler})
	}
	r.services[desc.ServiceName] = service{desc, implementation, info}
	r.methods.Store(&methods)
	for _, twin := range r.twins {
		twin.RegisterService(desc, implementation)
	}
}

// share registers each service with twin, now and from now on.
func (r *registry) share(twin *grpc.Server) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.twins = append(r.twins, twin)
	for _, s := range r.services {
		twin.RegisterService(s.desc, s.implementation)
	}
}

// find returns nil for a method that is not registered.
func (r *registry) find(name []byte) *method {
	methods := r.methods.Load()
	if methods == nil {
		return nil
	}
	return (*methods)[string(name)]
}

func (r *registry) has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, found := r.services[name]
	return found
}

func (r *registry) describe() map[string]grpc.ServiceInfo {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make(map[string]grpc.ServiceInfo, len(r.services))
	for name, s := range r.services {
		all[name] = grpc.ServiceInfo{Methods: slices.Clone(s.info.Methods), Metadata: s.info.Metadata}
	}
	return all
}
