//! The ActionCache service.

use prost::Message;
use tonic::{Request, Response, Result, Status};

use super::reapi::action_cache_server::ActionCache;
use super::reapi::{ActionResult, GetActionResultRequest, UpdateActionResultRequest};
use super::{Caller, Service};
use crate::auth::Access;
use crate::digest::Digest;
use crate::store::{Piece, results};

#[tonic::async_trait]
impl ActionCache for Service {
    async fn get_action_result(
        &self,
        request: Request<GetActionResultRequest>,
    ) -> Result<Response<ActionResult>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let action = Digest::from_proto(function, request.action_digest.as_ref())?;
        let result = self.0.run(move |store| store.result(scope, function, action.hash)).await?;
        result.map(Response::new).ok_or_else(|| Status::not_found("the action has no result"))
    }

    async fn update_action_result(
        &self,
        request: Request<UpdateActionResultRequest>,
    ) -> Result<Response<ActionResult>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Write)?;
        let action = Digest::from_proto(function, request.action_digest.as_ref())?;
        let result = request
            .action_result
            .ok_or_else(|| Status::invalid_argument("the result is missing"))?;
        let job = self.0.run(move |store| {
            results::validate(&result)?;
            let key = scope.result(Some(function), action.hash);
            let data = result.encode_to_vec().into();
            store.put(function, vec![Piece { key, data, frame: None }])?;
            Ok(Response::new(result))
        });
        job.await
    }
}
