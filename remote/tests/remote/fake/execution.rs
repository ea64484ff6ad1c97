//! The fake's execution services. An operation begins to run at once, and never ends.

use bazel_remote_apis::build::bazel::remote::execution::v2::{
    ExecuteRequest, WaitExecutionRequest, execution_server,
};
use bazel_remote_apis::google::longrunning::*;
use bazel_remote_apis::google::protobuf::Empty;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

use super::{Answer, Service, require};

const NAME: &str = "the operation";

type Updates = BoxStream<'static, Result<Operation, Status>>;

#[tonic::async_trait]
impl execution_server::Execution for Service {
    type ExecuteStream = Updates;
    type WaitExecutionStream = Updates;

    async fn execute(&self, request: Request<ExecuteRequest>) -> Answer<Updates> {
        self.admit("execute", request).await?;
        let running = Operation { name: NAME.to_owned(), ..Default::default() };
        Ok(Response::new(stream::iter([Ok(running)]).chain(stream::pending()).boxed()))
    }

    async fn wait_execution(&self, _: Request<WaitExecutionRequest>) -> Answer<Updates> {
        Err(Status::unimplemented(""))
    }
}

#[tonic::async_trait]
impl operations_server::Operations for Service {
    async fn cancel_operation(&self, request: Request<CancelOperationRequest>) -> Answer<Empty> {
        require(request.get_ref().name == NAME, "name")?;
        self.admit("cancel", request).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_operations(
        &self,
        _: Request<ListOperationsRequest>,
    ) -> Answer<ListOperationsResponse> {
        Err(Status::unimplemented(""))
    }

    async fn get_operation(&self, _: Request<GetOperationRequest>) -> Answer<Operation> {
        Err(Status::unimplemented(""))
    }

    async fn delete_operation(&self, _: Request<DeleteOperationRequest>) -> Answer<Empty> {
        Err(Status::unimplemented(""))
    }

    async fn wait_operation(&self, _: Request<WaitOperationRequest>) -> Answer<Operation> {
        Err(Status::unimplemented(""))
    }
}
