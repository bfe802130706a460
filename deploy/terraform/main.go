// Command terraform-provider-drover is Drover's provider for Terraform and OpenTofu.
//
// It is a module of its own, so that the product does not depend on Terraform's libraries.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"github.com/drover-kvm/drover/deploy/terraform/internal/provider"
)

func main() {
	options := providerserver.ServeOpts{Address: "terraform.local/drover-kvm/drover"}
	if err := providerserver.Serve(context.Background(), provider.New, options); err != nil {
		fmt.Fprintln(os.Stderr, "terraform-provider-drover:", err)
		os.Exit(1)
	}
}
