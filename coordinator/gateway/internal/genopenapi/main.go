// Command genopenapi writes the OpenAPI document of the API over HTTPS. It reads the descriptors that buf build writes, which have
// the comments of the .proto files.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/drover-kvm/drover/coordinator/gateway"
	"github.com/drover-kvm/drover/coordinator/state"
	"github.com/drover-kvm/drover/pkg/spelling"
)

const publicPackage = "drover.v1"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "genopenapi:", err)
		os.Exit(1)
	}
}

func run() error {
	data, err := io.ReadAll(os.Stdin)
	set := new(descriptorpb.FileDescriptorSet)
	if err := cmp.Or(err, proto.Unmarshal(data, set)); err != nil {
		return err
	}
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return err
	}
	d := document{files: files, T: &openapi3.T{
		OpenAPI: "3.0.3",
		Info: &openapi3.Info{Title: "Drover", Version: "v1", Description: "Every call needs a client certificate of the cluster. " +
			"The server's certificate is for the name coordinator.drover."},
		Servers:    openapi3.Servers{{URL: "https://coordinator.drover:7420"}},
		Paths:      openapi3.NewPaths(),
		Components: &openapi3.Components{Schemas: openapi3.Schemas{}},
	}}
	for file := range func(yield func(protoreflect.FileDescriptor) bool) { files.RangeFilesByPackage(publicPackage, yield) } {
		for i := range file.Services().Len() {
			d.addService(file.Services().Get(i))
		}
	}
	slices.SortFunc(d.Tags, func(a, b *openapi3.Tag) int { return strings.Compare(a.Name, b.Name) })
	for _, kind := range state.Kinds() {
		d.addKind(spelling.Of(kind), gateway.Collection(kind), state.IsRecord(kind))
	}
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", " ")
	return out.Encode(d.T)
}

type document struct {
	*openapi3.T
	files *protoregistry.Files
}

func (d document) message(name string) protoreflect.MessageDescriptor {
	found, _ := d.files.FindDescriptorByName(protoreflect.FullName(publicPackage + "." + name))
	message, _ := found.(protoreflect.MessageDescriptor)
	return message
}

func comment(on protoreflect.Descriptor) string {
	return strings.Join(strings.Fields(on.ParentFile().SourceLocations().ByDescriptor(on).LeadingComments), " ")
}

func response(description, mediaType string, schema *openapi3.SchemaRef) *openapi3.Response {
	return openapi3.NewResponse().WithDescription(description).WithContent(openapi3.NewContentWithSchemaRef(schema, []string{mediaType}))
}

func (d document) add(verb, path, id, tag, description string, success *openapi3.Response) *openapi3.Operation {
	failure := response("An error", gateway.JSONType, d.reference(d.message("Failure")))
	operation := &openapi3.Operation{OperationID: id, Tags: []string{tag}, Description: description}
	operation.Responses = openapi3.NewResponses(openapi3.WithName("200", success), openapi3.WithName("default", failure))
	d.AddOperation(gateway.Prefix+path, verb, operation)
	return operation
}

func body(mediaType string, schema *openapi3.SchemaRef) *openapi3.RequestBodyRef {
	return &openapi3.RequestBodyRef{Value: openapi3.NewRequestBody().WithSchemaRef(schema, []string{mediaType})}
}

// addQuery makes a parameter of each field of a request that a query can hold, apart from those that the path sets.
func (d document) addQuery(to *openapi3.Operation, request protoreflect.MessageDescriptor, except ...string) {
	for i := range request.Fields().Len() {
		if field := request.Fields().Get(i); !isNested(field) && !slices.Contains(except, field.JSONName()) {
			to.AddParameter(&openapi3.Parameter{In: "query", Name: field.JSONName(), Description: comment(field), Schema: d.typeOf(field)})
		}
	}
}

func (d document) addService(service protoreflect.ServiceDescriptor) {
	tag := string(service.Name())
	d.Tags = append(d.Tags, &openapi3.Tag{Name: tag, Description: comment(service)})
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		success := response("Success", gateway.JSONType, d.reference(method.Output()))
		if method.IsStreamingServer() {
			line := openapi3.NewObjectSchema().
				WithPropertyRef("result", d.reference(method.Output())).WithPropertyRef("error", d.reference(d.message("Failure")))
			success = response("A line for each result. An error is the last line.", gateway.StreamType, line.NewRef())
		}
		path, id := tag+"/"+string(method.Name()), tag+"_"+string(method.Name())
		post := d.add(http.MethodPost, path, id, tag, comment(method), success)
		post.RequestBody = body(gateway.JSONType, d.reference(method.Input()))
		if method.IsStreamingClient() {
			post.RequestBody = body(gateway.StreamType, d.reference(method.Input()))
		}
		if slices.Contains(gateway.Verbs(method), http.MethodGet) {
			d.addQuery(d.add(http.MethodGet, path, id+"_Query", tag, comment(method), success), method.Input())
		}
	}
}

func (d document) addKind(kind, collection string, isRecord bool) {
	object := d.reference(d.message(kind))
	named := func(verb, id, description string, success *openapi3.SchemaRef) *openapi3.Operation {
		operation := d.add(verb, collection+"/{name}", id+kind, kind, description, response("Success", gateway.JSONType, success))
		operation.AddParameter(openapi3.NewPathParameter("name").WithSchema(openapi3.NewStringSchema()))
		return operation
	}
	page := response("One page", gateway.JSONType, d.reference(d.message("ObjectList")))
	list := d.add(http.MethodGet, collection, "list"+kind, kind, "ObjectService/List. With watch=true it is ObjectService/Watch.", page)
	d.addQuery(list, d.message("ListRequest"), "kind")
	named(http.MethodGet, "get", "ObjectService/Get", object)
	remove := named(http.MethodDelete, "delete", "ObjectService/Delete", d.reference(d.message("DeleteResponse")))
	d.addQuery(remove, d.message("DeleteRequest"), "kind", "name")
	if !isRecord {
		put := named(http.MethodPut, "apply", "ObjectService/Apply. Its warnings are in Warning headers.", object)
		put.RequestBody = body(gateway.JSONType, object)
		put.AddResponse(http.StatusCreated, response("It is new", gateway.JSONType, object))
		d.addQuery(put, d.message("ApplyRequest"), "level", "evictionPolicyOnly")
	}
}
