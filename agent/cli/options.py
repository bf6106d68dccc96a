"""Flags that several commands share."""

import argparse


def add_cluster_options(parser: argparse.ArgumentParser, *, namespaced: bool = True) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, ~/.kube/config, or the pod's own")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")
    if namespaced:
        parser.add_argument("-n", "--namespace", metavar="NAME", help="the namespace to look in")
        parser.add_argument("-A", "--all-namespaces", action="store_true", help="look in every namespace")


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=str.lower, choices=("table", "json"), default="table", help="the format")
